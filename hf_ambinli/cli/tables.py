"""A table on standard output, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(title: str, headers: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    # In a narrow terminal the names wrap, and no figure is cut.
    figures = (Column(printable(header), justify="right", no_wrap=True) for header in headers[1:])
    table = Table(Column(headers[0], overflow="fold"), *figures, box=box.SIMPLE_HEAD, show_edge=False)
    for line in lines:
        table.add_row(*map(printable, line))
    print(f"\n{printable(title)}")
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, 80) if console.is_terminal else 1000
    console.print(table)


def printable(text: str) -> str:
    """A terminal would obey the control characters in a name, and a file's name need not be valid Unicode."""
    return "".join(repr(char)[1:-1] if char != "\n" and _is_unprintable(char) else char for char in text)


def _is_unprintable(char: str) -> bool:
    return char < " " or "\x7f" <= char <= "\x9f" or "\ud800" <= char <= "\udfff"
