"""How a trainer's datasets are to be read for its model, and what the user should know about that."""

import logging
from collections.abc import Sequence
from typing import Any

from transformers import Trainer

from ..core.errors import AmbiNLIError, listed, warn
from ..core.models import check_single_label, class_names
from .batch import BatchTargets
from .classes import name_model, outputs_for
from .reader import TargetReader
from .scan import check_targets, dataset_classes

logger = logging.getLogger(__name__)

TRAINING_DATA, EVALUATION_DATA = "the training data", "the evaluation data"


class Feed:
    def __init__(self, trainer: Trainer, label_column: str | None, label_order: str | Sequence[str] | None) -> None:
        self.label_column = label_column
        self._trainer = trainer
        self._label_order = label_order
        self._said: set[str] = set()

    def evaluation_sets(self) -> dict[str, Any]:
        datasets = self._trainer.eval_dataset
        return datasets if isinstance(datasets, dict) else {} if datasets is None else {"": datasets}

    def reader_for(self, dataset: Any, data_name: str) -> TargetReader:
        """Match the dataset's classes to the model's. It is done each time, since `model_init` replaces the model."""
        model: Any = self._trainer.model
        check_single_label(model)
        model.config.problem_type = "single_label_classification"
        # Rows without names are taken to be in the order of the training data.
        trained_on = dataset_classes(self._trainer.train_dataset, self.label_column)
        classes = dataset_classes(dataset, self.label_column) or trained_on
        name_model(model, self._label_order, classes)
        outputs = outputs_for(model, classes, data_name)
        if outputs is not None:
            if trained_on is None and (self._trainer.is_in_train or self._trainer.state.global_step):
                raise AmbiNLIError(
                    f"The classes of {data_name} ({listed(classes or ())}) are in another order than the model's, and "
                    "the training data does not name its own. Give both a ClassLabel, or both the model's order."
                )
            self._say_once(
                f"The data's classes ({listed(classes or ())}) are matched by name to the model's "
                f"({listed(class_names(model))}). Do not reorder the labels yourself as well."
            )
        return TargetReader(self.label_column, outputs, len(class_names(model)))

    def check_evaluation_sets(self) -> None:
        for dataset in self.evaluation_sets().values():
            reader = self.reader_for(dataset, EVALUATION_DATA)
            check_targets(dataset, reader, EVALUATION_DATA, self._trainer.data_collator)

    def note_votes_dropped(self, cause: str) -> None:
        columns = getattr(self._trainer.train_dataset, "column_names", None) or ()
        if self.label_column is None and "label_dist" in columns:
            self._warn_once(f"The training data has label_dist, but {cause} drops it. Training on the hard labels.")

    def note_training_targets(self, targets: BatchTargets, *, takes_hard_labels: bool, has_own_loss: bool) -> None:
        """Say what a batch shows about the votes: that they are used, or that they may be lost."""
        if takes_hard_labels:
            return
        if has_own_loss and targets.trains_on_votes.any():
            self._warn_once(
                "compute_loss is overridden, and the `labels` that it gets are the hard ones. Unless it calls the "
                "base method, the votes are not used: pass the loss as compute_loss_func."
            )
        elif self.label_column is None and (targets.has_gold & targets.has_votes).any():
            self._say_once(
                "The training data has both hard labels and votes, such as label and label_dist. Training on the "
                'votes; pass label_column="label" for the hard labels.'
            )

    def _say_once(self, message: str) -> None:
        if message not in self._said and self._trainer.is_world_process_zero():
            logger.warning(message)
        self._said.add(message)

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            warn(message)
        self._said.add(message)
