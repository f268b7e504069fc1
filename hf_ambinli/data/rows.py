"""Pick and compare the rows of datasets in the one schema."""

import numpy as np
from datasets import Dataset


def sample_rows(dataset: Dataset, max_samples: int | None, seed: int) -> Dataset:
    """A seeded sample, in the dataset's own order."""
    if max_samples is None or max_samples >= len(dataset):
        return dataset
    rows = np.random.default_rng(seed).choice(len(dataset), max_samples, replace=False)
    return dataset.select(np.sort(rows), keep_in_memory=True)


def text_rows(dataset: Dataset) -> list[tuple[str, ...]]:
    """Each row's text, or pair of texts."""
    return list(zip(*(dataset[name][:] for name in ("text", "text_pair") if name in dataset.features), strict=True))


def count_shared_rows(dataset: Dataset, other: Dataset) -> int:
    """How many rows of `dataset` are also in `other`. By text, since ids need not carry over between files."""
    seen = set(map(_plain, text_rows(other)))
    return sum(_plain(texts) in seen for texts in text_rows(dataset))


def _plain(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(" ".join(text.casefold().split()) for text in texts)
