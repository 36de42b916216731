"""`fedinspect task`"""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fedinspect.errors import InputError
from fedinspect_operator.commands.options import (
    GATEWAY_HOME,
    Gateway,
    HeldOut,
    Json,
    TaskFile,
    TaskName,
    Validation,
    group,
)

app = group("Write, publish and follow tasks.")

Invite = Annotated[
    list[str] | None,
    Option(metavar="COMPANY", help="A company that round 1 waits for; repeat for each."),
]


@app.command()
def new(
    file: TaskFile = Path("task.toml"),
    template: Annotated[
        Literal["heater", "checklist"],
        Option(help="A water heater and its flue, or a residential gas checklist."),
    ] = "heater",
) -> None:
    """Write a commented task file to start from."""
    templates = files("fedinspect_operator") / "templates"
    text = b"".join((templates / f"{part}.toml").read_bytes() for part in (template, "settings"))
    try:
        with file.open("xb") as target:
            target.write(text)
    except FileExistsError:
        raise InputError(f"{file} exists already: choose another name") from None
    print(f"Wrote {file}. A gas engineer must confirm its rules before anyone relies on them.")


@app.command()
def publish(
    file: TaskFile,
    validation: Validation,
    held_out: HeldOut = None,
    invite: Invite = None,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Fix a task's contract, and print an invitation for each new company."""
    _publish(file, validation, held_out, invite or [], None, gateway, as_json)


@app.command("continue")
def continue_(
    earlier: Annotated[str, Argument(metavar="EARLIER", help="The finished task to start from.")],
    file: TaskFile,
    validation: Validation,
    held_out: HeldOut = None,
    invite: Invite = None,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Publish a task that trains on from an earlier model, perhaps with classes added."""
    _publish(file, validation, held_out, invite or [], earlier, gateway, as_json)


def _publish(
    file: Path,
    validation: Path,
    held_out: Path | None,
    expected: list[str],
    earlier: str | None,
    gateway: Path,
    as_json: bool,
) -> None:
    from fedinspect.task import load_task
    from fedinspect_operator.client import operating
    from fedinspect_operator.reading import read_photos
    from fedinspect_operator.reports import warn_of
    from fedinspect_operator.terminal import output, print_json, working

    task, expected = load_task(file), list(dict.fromkeys(expected))
    with operating(gateway) as operator:
        enrolled = operator.enrolled("company")
        photos = read_photos(validation, task), read_photos(held_out, task) if held_out else None
        with working("building the first model"):
            status = operator.publish(task, *photos, expected, earlier)
        warn_of(operator.validations(task.name)[0], *photos)
        newcomers = [name for name in expected if name not in enrolled]
        invitations = {name: operator.invite("company", name, task=task.name) for name in newcomers}
    if as_json:
        return print_json(
            {"task": task.name, "contract": status.contract, "invitations": invitations}
        )
    output.print(f"Published {task.name}, contract {status.contract}.")
    for name in expected:
        command = (
            f"run --invitation {invitations[name]}"
            if name in invitations
            else f"accept {task.name}"
        )
        output.print(f"\nFor {name} alone:\n  fedinspect agent {command} --photos DIR")
    return None


@app.command()
def status(
    task: Annotated[str | None, Argument(help="By default, all tasks.")] = None,
    watch: Annotated[bool, Option("--watch", help="Follow the task until it ends.")] = False,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Where tasks stand, and who is late."""
    from fedinspect_operator.client import operating
    from fedinspect_operator.reports import follow, print_status
    from fedinspect_operator.terminal import print_json

    if watch and not task:
        raise InputError("name the task to watch")
    with operating(gateway) as operator:
        if task:
            statuses = [follow(operator.watch(task)) if watch else operator.status(task)]
        else:
            statuses = operator.tasks()
    if as_json:
        print_json(statuses[0] if task else statuses)
    elif not statuses:
        print("No task is published yet: see `fedinspect task new` and `publish`.")
    else:
        for each in statuses:
            print_status(each)


@app.command()
def approve(
    task: TaskName,
    company: str,
    photos: Annotated[int, Option(help="Its new weight, up to the count that it now declares.")],
    gateway: Gateway = GATEWAY_HOME,
) -> None:
    """Raise a company's weight past the cap, or past its count on joining."""
    from fedinspect_operator.client import operating

    with operating(gateway) as operator:
        operator.approve(task, company, photos)
    print(f"{company} has a weight of {photos} in the rounds that open from now on.")


@app.command()
def export(
    task: TaskName,
    out: Annotated[Path, Option(help="The ONNX file to write.")] = Path("model.onnx"),
    gateway: Gateway = GATEWAY_HOME,
) -> None:
    """Save a finished task's model."""
    from fedinspect_operator.client import operating

    with operating(gateway) as operator:
        operator.save_model(task, out)
    print(f"Wrote {out}.")


@app.command()
def cancel(task: TaskName, gateway: Gateway = GATEWAY_HOME) -> None:
    """Stop a task for good. It releases no model."""
    from fedinspect_operator.client import operating

    with operating(gateway) as operator:
        operator.cancel(task)
    print(f"Cancelled {task}.")
