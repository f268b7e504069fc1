"""What a saved ensemble takes up in its folder, and what it says there of its fit."""

from pathlib import Path
from typing import Any

from datasets import Dataset

from ..calibration.model_fit import Fitter
from ..core.ensemble_format import carried_code
from ..core.errors import AmbiNLIError, listed
from ..hub.names import data_name
from ..hub.saving import MODEL_FILES, our_files
from ..loading import is_ensemble

_CODE_FILES = tuple(file.name for file in carried_code())
# With a single model's, which would be left beside a config that is no longer its own.
ENSEMBLE_FILES = (*MODEL_FILES, *_CODE_FILES, *(f"member-[0-9]*/{name}" for name in MODEL_FILES))
MEMBER_FILES = ("member-[0-9]*/*",)


def describe_fit(fitter: Fitter, dataset: Dataset, source: object) -> dict[str, Any]:
    return {
        "method": fitter.method,
        "objective": fitter.objective,
        "num_rows": len(dataset),
        "data": data_name(source, dataset),
        "on_pairs": "text_pair" in dataset.features,
    }


def refuse_foreign_code(directory: Path) -> None:
    """Saving replaces any model, but a `models.py` that no ensemble brought is someone's work."""
    names = {name for name in _CODE_FILES if (directory / name).exists()}
    if names and not is_ensemble(str(directory)) and (names := names - our_files(directory).keys()):
        raise AmbiNLIError(
            f"{directory} holds {listed(sorted(names))}, which the ensemble's code would replace. Save elsewhere."
        )
