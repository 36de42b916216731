"""`fedinspect validation`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fedinspect_operator.commands.options import (
    GATEWAY_HOME,
    Gateway,
    HeldOut,
    Json,
    TaskName,
    group,
)

app = group("Keep the versions of a task's validation set.")


@app.command()
def add(
    task: TaskName,
    folder: Annotated[Path, Argument(metavar="DIR", help="The operator's labelled photos.")],
    held_out: HeldOut = None,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Add a version for `rescore`. Pay stays with the version in the contract."""
    from fedinspect_operator.client import operating
    from fedinspect_operator.reading import read_photos
    from fedinspect_operator.reports import warn_of
    from fedinspect_operator.terminal import print_json, working

    with operating(gateway) as operator:
        terms = operator.contract(task).task
        photos = read_photos(folder, terms), read_photos(held_out, terms) if held_out else None
        with working("trying the set out"):
            version = operator.add_validation(terms, *photos)
    warn_of(version, *photos)
    if as_json:
        print_json(version)
    else:
        print(f"Version {version.number} of the validation set of {task} is {version.digest}.")


@app.command("list")
def list_versions(task: TaskName, gateway: Gateway = GATEWAY_HOME, as_json: Json = False) -> None:
    """Each version's hash and size, and what is wrong with it."""
    from fedinspect_operator.client import operating
    from fedinspect_operator.reports import print_versions
    from fedinspect_operator.terminal import print_json

    with operating(gateway) as operator:
        versions = operator.validations(task)
    (print_json if as_json else print_versions)(versions)
