"""What a saved ensemble takes up in its folder, and what it says there of its fit."""

import shutil
from pathlib import Path
from typing import Any

from datasets import Dataset

from ..calibration.model_fit import Fitter
from ..core.ensemble_format import carried_code, members_in
from ..hub.names import data_name
from ..hub.saving import MODEL_FILES, PICTURE_NAME, RESULTS_NAME

# Whatever else we wrote for an earlier member, such as its vocabulary.
MEMBER_FILES = ("member-[0-9]*/*",)


def claims_in(directory: Path) -> list[str]:
    """With a single model's files, which would be left beside a config that is no longer theirs."""
    folders = ["", *(f"{member.folder}/" for member in members_in(directory.expanduser()))]
    return [*(file.name for file in carried_code()), *(folder + name for folder in folders for name in MODEL_FILES)]


def describe_fit(fitter: Fitter, dataset: Dataset, source: object) -> dict[str, Any]:
    return {
        "method": fitter.method,
        "objective": fitter.objective,
        "num_rows": len(dataset),
        "data": data_name(source, dataset),
        "on_pairs": "text_pair" in dataset.features,
    }


def copy_results(source: str | None, directory: Path) -> None:
    """Bring along what the card shows, from the folder that an ensemble was loaded from."""
    for name in (RESULTS_NAME, PICTURE_NAME):
        if source and Path(source, name).is_file():
            shutil.copyfile(Path(source, name), directory / name)
