"""How time and memory grow, and what must answer at once."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from hf_ambinli import load_annotations, score
from hf_ambinli.scoring import compare

from .inference import MODEL, chaosnli_pairs
from .timing import Outcome, at_most, in_turn

PREDICT_ROWS = 30_000
COMMAND = [sys.executable, "-m", "hf_ambinli"]
# The process's own account, since what a parent is told of a child's peak starts from the parent's.
_WITH_PEAK = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
from hf_ambinli.cli import main
main()
"""


def measure() -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        _save_tiny_model(Path(folder, "model"))
        (few_seconds, few_bytes), (seconds, peak) = (_predict(Path(folder), PREDICT_ROWS * times) for times in (1, 10))
    work, fewer = f"`predict` on {10 * PREDICT_ROWS:,} pairs", f"On {PREDICT_ROWS:,}"
    yield at_most(f"{work}: time", fewer, seconds, few_seconds, "s", 11)
    yield at_most(f"{work}: peak memory", fewer, peak / 1e6, few_bytes / 1e6, "MB", 1.25)

    arrays = np.random.default_rng(0).dirichlet(np.ones(3), (2, 10**7))
    tracemalloc.start()
    score(*arrays)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = arrays.nbytes / 1e6
    yield at_most(
        "`score` on 10,000,000 by 3: peak memory, with the input", "The input", size + extra / 1e6, size, "MB", 2
    )

    votes = [row for name in ("chaosnli-snli", "chaosnli-mnli") for row in load_annotations(name)["label_count"][:]]
    timed = in_turn(
        {
            "intervals": lambda: compare(*arrays[:, : len(votes)], votes),
            "help": lambda: subprocess.run([*COMMAND, "--help"], check=True, capture_output=True),
        },
        rounds=5,
    )
    yield at_most("`compare` on all of ChaosNLI", "A second", timed["intervals"].seconds, 1, "s", 1)
    yield at_most("`hf-ambinli --help`", "Half a second", timed["help"].seconds, 0.5, "s", 1)


def _save_tiny_model(folder: Path) -> None:
    """With a real model, the cost of all else would be lost in that of the model."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    AutoModelForSequenceClassification.from_config(AutoConfig.from_pretrained(MODEL, **sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def _predict(folder: Path, num_rows: int) -> tuple[float, int]:
    pairs, data, out = chaosnli_pairs(), folder / "pairs.jsonl", folder / f"{num_rows}.jsonl"
    with data.open("w", encoding="utf-8") as file:
        for row in range(num_rows):
            premise, hypothesis = pairs[row % len(pairs)]
            file.write(json.dumps({"id": f"q{row}", "premise": premise, "hypothesis": f"{hypothesis} {row}"}) + "\n")
    os.sync()
    start = time.perf_counter()
    arguments = ["predict", folder / "model", data, "--out", out, "--device", "cpu"]
    process = subprocess.run([sys.executable, "-c", _WITH_PEAK, *arguments], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    with out.open(encoding="utf-8") as file:
        if sum(1 for _ in file) != num_rows:
            raise SystemExit(f"predict did not write all {num_rows:,} rows.")
    return seconds, int(process.stdout) * 1024
