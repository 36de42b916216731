"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

GATEWAY_HOME = Path("fedinspect-gateway")

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Gateway = Annotated[
    Path,
    Option(envvar="FEDINSPECT_GATEWAY", help="The gateway's home, or a copy of its operator.json."),
]
TaskName = Annotated[str, Argument(metavar="TASK", help="The task's name.")]
TaskFile = Annotated[Path, Argument(metavar="TASK.toml", help="The task file.")]
Validation = Annotated[Path, Option(metavar="DIR", help="The operator's labelled photos.")]
HeldOut = Annotated[
    Path | None,
    Option(metavar="DIR", help="Photos to hold out. By default, a third of the validation photos."),
]
Labels = Annotated[Path | None, Option(help="The label file or folder, if not with the photos.")]
Labelled = Annotated[
    list[str] | None,
    Option(
        metavar="CLASS", help="A class that this company labels; repeat for each. By default, all."
    ),
]
Aliases = Annotated[
    list[str] | None,
    Option(
        "--alias", metavar="NAME=CLASS", help="This company's name for a class. NAME= drops it."
    ),
]


def group(purpose: str) -> Typer:
    return Typer(help=purpose, no_args_is_help=True)
