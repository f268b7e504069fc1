"""Time hf_ambinli against its peers, on the same input and in turn, having checked that the outputs agree.

    make bench
    .venv/bin/python -m benchmarks.speed arrays limits --out docs/results/speed.json

The corpora are found by their short names, as under HF_AMBINLI_DATA_DIR. Run it on a quiet machine, under Linux.
"""

import argparse
import json
import os
from importlib import import_module
from pathlib import Path

from ..tables import Table

PARTS = ("inference", "ensemble", "arrays", "training", "limits")
COLUMNS = ["Work", "Held against", "Ours", "Theirs", "Ratio", "Goal", "Met"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of {', '.join(PARTS)}. By default, all.")
    parser.add_argument("--out", type=Path, help="A results file, in which each part replaces its earlier table.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    os.environ.setdefault("TQDM_DISABLE", "1")

    for part in arguments.parts or PARTS:
        rows = [outcome.cells() for outcome in import_module(f".{part}", __package__).measure()]
        print(Table(COLUMNS, rows).markdown(), flush=True)
        if arguments.out:
            tables = json.loads(arguments.out.read_text())["tables"] if arguments.out.exists() else {}
            tables[part] = {"columns": COLUMNS, "rows": rows}
            arguments.out.write_text(json.dumps({"tables": tables}, indent=1) + "\n")


if __name__ == "__main__":
    main()
