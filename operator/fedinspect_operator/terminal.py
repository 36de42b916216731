"""What commands print. Results go to standard output, progress to standard error."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

# With markup off, names that users typed stay text.
output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
aside = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(to_jsonable_python(value)))


def plain(text: object) -> str:
    """Without the control characters by which a file name could drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", str(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    output.print(table, soft_wrap=False)


def progress_bars() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    hidden = not aside.is_terminal
    return Progress(*columns, TimeElapsedColumn(), console=aside, transient=True, disable=hidden)


@contextmanager
def working(description: str) -> Iterator[Callable[[float], None]]:
    """A bar, and the function that moves it from 0 to 1."""
    with progress_bars() as bars:
        bar = bars.add_task(description, total=None)
        yield lambda done: bars.update(bar, total=1, completed=done)


def log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("fedinspect_gateway", "fedinspect_agent"):
        logging.getLogger(package).setLevel(logging.INFO)
