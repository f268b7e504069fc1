"""One model of an ensemble, with all that is its own: tokenizer, class order and the order of its pair."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from .batching import Row
from .checkpoints import knows_words, load_weights
from .errors import AmbiNLIError, first_line, listed
from .labels import are_unnamed, class_keys, find_classes
from .models import check_single_label, class_names, quiet_transformers


@dataclass(frozen=True)
class Member:
    name: str
    model: Any
    tokenizer: PreTrainedTokenizerBase
    classes: Sequence[str]
    swap_pair: bool = False

    @classmethod
    def load(cls, repository: str, folder: str, swap_pair: bool, model_options: dict[str, Any], **hub: Any) -> Self:
        """Load a saved ensemble's member, which is a stock model. No code and no pickle of the folder is run."""
        name = f"{repository}/{folder}"
        if Path(repository).is_dir():
            # By its own path, since transformers reads parts of a tokenizer from the root in spite of `subfolder`.
            place, options = os.fspath(Path(repository, folder)), hub
            if not Path(place).is_dir():
                raise AmbiNLIError(f"The ensemble's member {name} is missing. Copy or download the whole ensemble.")
        else:
            place, options = repository, hub | {"subfolder": folder}
        try:
            with quiet_transformers():
                model, missing = load_weights(
                    place, use_safetensors=True, trust_remote_code=False, **model_options, **options
                )
                tokenizer = AutoTokenizer.from_pretrained(
                    place, config=model.config, trust_remote_code=False, **options
                )
        except Exception as error:
            # A damaged file raises the error of whichever library reads it.
            raise AmbiNLIError(
                f"The ensemble's member {name} is missing or damaged. Copy or download the whole ensemble.\n"
                f"transformers said: {first_line(error)}"
            ) from error
        if missing or not knows_words(tokenizer):
            lack = listed(sorted(missing), 4) if missing else "its tokenizer"
            raise AmbiNLIError(f"The ensemble's member {name} lacks {lack}. Copy or download the whole ensemble.")
        check_single_label(model)
        return cls(name, model, tokenizer, class_names(model), swap_pair)

    def as_fed(self, rows: Sequence[Row]) -> Sequence[Row]:
        return [row[::-1] for row in rows] if self.swap_pair else rows


def columns_of(name: str, classes: Sequence[str], first_name: str, labels: Sequence[str]) -> list[int]:
    """Which of a member's outputs each of the ensemble's labels, which are its first member's, is."""
    if len(set(class_keys(classes))) < len(classes):
        raise AmbiNLIError(
            f"{name} has the classes {listed(classes)}, of which two are the same but for their spelling. Give each "
            "output a name of its own in id2label."
        )
    columns = [column for column in find_classes(labels, classes) if column is not None]
    if len(columns) == len(labels) == len(classes):
        return columns
    fix = "Use members for one task or, if only the names differ, rename them"
    if len(labels) == len(classes) and (are_unnamed(labels) or are_unnamed(classes)):
        fix = f"Name those of {first_name if are_unnamed(labels) else name} in the order of its outputs"
    raise AmbiNLIError(
        f"{name} has the classes {listed(classes)}, but {first_name} has {listed(labels)}. {fix}, with "
        '--label-order MODEL=a,b,c (in Python, {"model": ..., "label_order": [...]}).'
    )
