"""Fill the tables of the README and the docs from docs/results/*.json.

    python benchmarks/tables.py [--check]

A page marks a table with two comments, and whatever is between them is replaced:

    <!-- table: targets/chaosnli-snli -->
    <!-- end table -->

That names the table `chaosnli-snli` of docs/results/targets.json. Such a file needs only this:

    {"tables": {"chaosnli-snli": {"columns": ["Model", "JSD"], "rows": [["Uniform", 0.3829]]}}}

A cell is a string, a number, null, or an interval: {"difference" or "value", "low", "high"}. In the comment,
`a/b + c/d` puts the second table's columns beside the rows that have the same first cell, and `| Model | JSD` at the
end picks columns.
"""

import argparse
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
START, END = "<!-- table:", "<!-- end table -->"
REGION = re.compile(rf"^{START} (?P<request>[^\n]+?) -->\n(?:(?!{START}).)*?^{END}", re.DOTALL | re.MULTILINE)


class TableError(ValueError):
    pass


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Any]]

    def beside(self, other: "Table") -> "Table":
        theirs = {row[0]: row[1:] for row in other.rows}
        if len(theirs) < len(other.rows) or not any(row[0] in theirs for row in self.rows):
            raise TableError("To go beside a table, another needs distinct first cells, of which some match.")
        blank = [None] * (len(other.columns) - 1)
        return Table(self.columns + other.columns[1:], [row + theirs.get(row[0], blank) for row in self.rows])

    def pick(self, columns: list[str]) -> "Table":
        if unclear := [name for name in columns if self.columns.count(name) != 1]:
            raise TableError(f"There is not exactly one column {unclear[0]}. There are: {', '.join(self.columns)}.")
        return Table(columns, [[row[self.columns.index(name)] for name in columns] for row in self.rows])

    def markdown(self) -> str:
        header, *rows = ("| " + " | ".join(map(format_cell, row)) + " |\n" for row in [self.columns, *self.rows])
        return header + "|---" * len(self.columns) + "|\n" + "".join(rows)


def format_cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case {"difference": difference, "low": low, "high": high}:
            return f"{difference:+.3f} [{low:+.3f}, {high:+.3f}]"
        case {"value": middle, "low": low, "high": high}:
            return f"{middle:.4f} [{low:.3f}, {high:.3f}]"
        case float():
            return f"{value:.4f}"
        case int():
            return f"{value:,}"
        case str():
            return value.replace("|", r"\|")
    raise TableError(f"{value!r} is not a cell. Give a string, a number, null or an interval.")


def load_table(results: Path, reference: str) -> Table:
    stem, _, name = reference.partition("/")
    path = results / f"{stem}.json"
    if not path.is_file():
        raise TableError(f"There is no {path.name} in {results}. Name a table as FILE/TABLE.")
    tables = json.loads(path.read_text(encoding="utf-8")).get("tables", {})
    if name not in tables:
        raise TableError(f"{path.name} has no table {name!r}. It has: {', '.join(map(repr, tables)) or 'none'}.")
    table = Table(tables[name]["columns"], tables[name]["rows"])
    if any(len(row) != len(table.columns) for row in table.rows):
        raise TableError(f"Each row of {reference} needs {len(table.columns)} cells. Use null for an empty one.")
    return table


def fill(page: str, results: Path) -> str:
    def region(match: re.Match[str]) -> str:
        references, *columns = match["request"].split(" | ")
        table, *others = (load_table(results, reference) for reference in references.split(" + "))
        for other in others:
            table = table.beside(other)
        # Without the blank lines, some renderers take the comments for rows.
        return f"{START} {match['request']} -->\n\n{(table.pick(columns) if columns else table).markdown()}\n{END}"

    filled, count = REGION.subn(region, page)
    if any(len(re.findall(f"^{marker}", page, re.MULTILINE)) != count for marker in (START, END)):
        raise TableError(f"Each `{START} FILE/TABLE -->` needs an `{END}`, both on lines of their own.")
    return filled


def stale_pages(root: Path) -> dict[Path, str]:
    """The pages whose tables differ from the results, each with its right text."""
    stale = {}
    for path in [*root.glob("README.md"), *sorted(root.glob("docs/*.md"))]:
        page = path.read_text(encoding="utf-8")
        try:
            filled = fill(page, root / "docs" / "results")
        except TableError as error:
            raise TableError(f"{path.name}: {error}") from None
        if filled != page:
            stale[path] = filled
    return stale


def main(arguments: list[str] | None = None, root: Path = ROOT) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="Write nothing, and fail if a page is out of date.")
    check = parser.parse_args(arguments).check
    try:
        stale = stale_pages(root)
    except TableError as error:
        parser.exit(2, f"Error: {error}\n")
    for path, text in stale.items():
        if not check:
            path.write_text(text, encoding="utf-8")
        print(f"{path.name} is out of date. Run benchmarks/tables.py." if check else f"Updated {path.name}.")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
