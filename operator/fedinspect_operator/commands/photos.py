"""`fedinspect photos`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedinspect_operator.commands.options import Aliases, Json, Labelled, Labels, group

app = group("Look at a folder of labelled photos.")


@app.command()
def check(
    folder: Annotated[Path, Argument(metavar="DIR")],
    task_file: Annotated[Path, Option("--task", metavar="TASK.toml")],
    labels: Labels = None,
    labelled: Labelled = None,
    aliases: Aliases = None,
    sheet: Annotated[
        Path | None, Option(metavar="FILE.jpg", help="The contact sheet. By default, in the cache.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what an agent would train on, and what it would skip and why."""
    from fedinspect.photos.collection import read_collection
    from fedinspect.task import load_task
    from fedinspect_operator.census import Census
    from fedinspect_operator.terminal import print_json, working

    task = load_task(task_file).with_aliases(aliases or ())
    with working(f"reading {folder}") as progress:
        collection = read_collection(
            folder, task, labels=labels, labelled=labelled or None, progress=progress
        )
    census = Census(task, collection)
    sheet = census.draw_sheet(sheet)
    if as_json:
        print_json(census.as_json() | {"sheet": str(sheet) if sheet else None})
    else:
        census.print()
        if sheet:
            print(f"Check that the boxes sit right: {sheet}")
