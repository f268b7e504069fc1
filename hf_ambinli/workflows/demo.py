"""The sample that ships in the package. Its votes are model-labelled, so no quality figure may come from it."""

from importlib.resources import as_file, files

from ..data.load import load_annotations
from .options import NamedDataset


def load_demo_halves() -> tuple[NamedDataset, NamedDataset]:
    """One half to fit on, and the other to score."""
    with as_file(files("hf_ambinli.data") / "demo.jsonl") as path:
        halves = load_annotations(path).train_test_split(test_size=0.5, seed=0, keep_in_memory=True)
    return NamedDataset("demo sample, first half", halves["train"]), NamedDataset(
        "demo sample, second half", halves["test"]
    )
