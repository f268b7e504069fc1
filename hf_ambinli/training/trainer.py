"""The trainer that learns from votes."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import Trainer
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from ..calibration.model_fit import Fitter
from ..calibration.record import CONFIG_KEY
from ..calibration.scaler import TemperatureScaler
from ..core.errors import AmbiNLIError, listed
from ..data.tables import is_path
from ..models import check_single_label, class_names
from ..scoring import compute_metrics
from ..scoring.formulas import LOWER_IS_BETTER
from ..targets import as_target_probability
from .batch import BatchTargets, ignoring_repeats, model_inputs
from .classes import name_model, outputs_for
from .collator import TargetsAroundCollator
from .evaluation import Gathered, calibrate_on_batches, score_logits
from .loss import SoftLabelLoss
from .reader import TargetReader
from .scan import check_targets, dataset_classes, is_untokenised, with_targets_shown

logger = logging.getLogger(__name__)

_TRAINING_DATA, _EVALUATION_DATA = "the training data", "the evaluation data"
_USES_VOTES = (
    "The training data has both hard labels and votes, such as label and label_dist. Training on the votes; "
    'pass label_column="label" for the hard labels.'
)


class SoftLabelTrainer(Trainer):
    """A `Trainer` whose targets may be `(K,)` distributions or vote counts, as well as class indices.

    It takes all of `Trainer`'s arguments, trains by cross-entropy, and adds `score`'s metrics to every evaluation.

    Args:
        label_column: The targets to train on. By default `label_dist`, else `label` or `labels`.
        label_order: The model's classes by index, for a trained checkpoint that only says `LABEL_0`.
        target_probability: Train on the hard label, smoothed so that it keeps this share.
        confidence_penalty: In training, take this times the prediction's entropy off the loss.

    Example:
        >>> trainer = SoftLabelTrainer(model, args, data_collator, train, held_out, processing_class=tokenizer)
        >>> trainer.train()
        >>> trainer.calibrate().save_pretrained("calibrated")
    """

    # `compute_loss` divides by the rows of the whole step.
    loss_is_scaled_for_ga = True
    model: Any
    _signature_columns: Any

    def __init__(
        self,
        *args: Any,
        label_column: str | None = None,
        label_order: str | Sequence[str] | None = None,
        target_probability: float | None = None,
        confidence_penalty: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._label_column = label_column or getattr(self.data_collator, "label_column", None)
        self._label_order = label_order
        self._gathered = Gathered(self.accelerator)
        self._logged: set[str] = set()
        # Wherever the targets come from, batches carry them under this name.
        self.label_names = ["labels"]
        self._reader_for(self.train_dataset, _TRAINING_DATA)

        if target_probability is not None:
            kept = as_target_probability(target_probability, self._num_classes)
            if kept.ndim:
                raise AmbiNLIError("target_probability is one number here. For one a row, use smooth_labels.")
            target_probability = float(kept)
        if confidence_penalty and self.compute_loss_func:
            raise AmbiNLIError("compute_loss_func replaces the whole loss. Add the confidence_penalty there.")
        self._evaluation_loss = SoftLabelLoss(self.args.label_smoothing_factor)
        self._training_loss = SoftLabelLoss(self.args.label_smoothing_factor, target_probability, confidence_penalty)

        # TrainingArguments takes higher for better unless a name ends in "loss".
        sets = ["", *(f"{name}_" for name in self._evaluation_sets() if name)]
        best = (self.args.metric_for_best_model or "").removeprefix("eval_")
        if best in {prefix + metric for prefix in sets for metric in LOWER_IS_BETTER}:
            self.args.greater_is_better = False

    def calibrate(self, eval_dataset: Any = None, **fit_kwargs: Any) -> TemperatureScaler:
        """Fit a calibration on held-out rows, and return it wrapped around the trainer's model, which is unchanged.

        Args:
            eval_dataset: Rows as for `evaluate`, the name of one of the evaluation sets, or what
                `load_annotations` takes. By default, the evaluation set.
            fit_kwargs: `method`, `objective` and `seed`, as for `TemperatureScaler.fit`.
        """
        sets = self._evaluation_sets()
        if eval_dataset is None and len(sets) == 1:
            [eval_dataset] = sets.values()
        if eval_dataset is None or isinstance(eval_dataset, dict):
            names = f", or one of the names {listed(sets)}" if len(sets) > 1 else ""
            raise AmbiNLIError(f"calibrate needs one dataset of held-out rows. Pass it{names}.")
        dataset = sets.get(eval_dataset, eval_dataset) if isinstance(eval_dataset, str) else eval_dataset
        if is_path(dataset) or (is_untokenised(dataset) and self.args.remove_unused_columns):
            tokenizer: Any = self.processing_class
            return TemperatureScaler(self.model, processing_class=tokenizer).fit(dataset, **fit_kwargs)
        return calibrate_on_batches(self, dataset, Fitter(**fit_kwargs))

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        if isinstance(self.model, TemperatureScaler):
            raise AmbiNLIError("A TemperatureScaler cannot be trained. Pass its merge_and_unload(), or its model.")
        for dataset in self._evaluation_sets().values():
            check_targets(dataset, self._reader_for(dataset, _EVALUATION_DATA), _EVALUATION_DATA)
        return super().train(*args, **kwargs)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], torch.Tensor]:
        """Fetch the batches of one step, and count their rows across processes."""
        # The weights are about to move away from what any calibration recorded.
        vars(self.model.config).pop(CONFIG_KEY, None)
        args = self.args
        is_evenly_split = args.train_sampling_strategy != "batch_rebalance" and args.parallelism_config is None
        if args.world_size > 1 and is_evenly_split and not args.dataloader_drop_last:
            epoch_iterator = ignoring_repeats(epoch_iterator, self.accelerator)
        batches = list(itertools.islice(epoch_iterator, num_batches))
        rows = torch.zeros((), dtype=torch.long, device=device)
        for targets in map(self._targets_of, batches):
            rows += targets.is_labelled.sum().to(device)
            chose_for_user = self._label_column is None and self._training_loss.target_probability is None
            if chose_for_user and _USES_VOTES not in self._logged and (targets.has_gold & targets.has_votes).any():
                self._log_once(_USES_VOTES)
        return batches, self.accelerator.reduce(rows, "sum") if self._counts_across_processes else rows

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
    ) -> Any:
        targets = self._targets_of(inputs)
        outputs = model(**model_inputs(inputs), return_dict=True)
        rule = self._training_loss if model.training else self._evaluation_loss
        if self.compute_loss_func is not None:
            is_soft = rule.target_probability is not None or targets.trains_on_votes.any()
            labels = rule.distribution(targets) if is_soft else targets.labels
            loss = self.compute_loss_func(outputs, labels, num_items_in_batch=num_items_in_batch)
        else:
            if not model.training:
                num_items_in_batch = None
            rows = targets.is_labelled.sum() if num_items_in_batch is None else torch.as_tensor(num_items_in_batch)
            loss = rule.total(outputs["logits"], targets) / rows.clamp(min=1).to(outputs["logits"].device)
        if num_items_in_batch is not None and self._counts_across_processes:
            # The processes' gradients are averaged, and their losses are parts of one sum.
            loss = loss * self.accelerator.num_processes
        return (loss, outputs) if return_outputs else loss

    def prediction_step(
        self, model: torch.nn.Module, inputs: dict[str, Any], prediction_loss_only: bool, *args: Any, **kwargs: Any
    ) -> tuple[Any, Any, Any]:
        # The logits are gathered here, before a script's preprocess_logits_for_metrics can reduce them.
        step: tuple[Any, Any, Any] = super().prediction_step(model, inputs, False, *args, **kwargs)
        loss, logits, labels = step
        if targets := BatchTargets.from_inputs(inputs, self._num_classes):
            self._gathered.add(logits[0] if isinstance(logits, tuple) else logits, targets)
            labels = (targets.labels if self._gathered.has_gold else targets.shares).to(loss.device)
        return (loss, None, None) if prediction_loss_only else (loss, logits, labels)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> EvalLoopOutput:
        prefix = kwargs.get("metric_key_prefix", "eval")
        self._gathered = Gathered(self.accelerator)
        output = super().evaluation_loop(*args, **kwargs)
        if (rows := self._gathered.labelled_rows()) is None:
            return output
        logits, targets = rows
        ours = {f"{prefix}_{name}": value for name, value in score_logits(logits, targets).items()}
        theirs = output.metrics or {}
        # A script's own metric keeps its name. Our `compute_metrics` would see only the hard labels.
        metrics = theirs | ours if self.compute_metrics is compute_metrics else ours | theirs
        if self.compute_loss_func is None:
            # The stock mean over batches miscounts ignored and repeated rows.
            metrics[f"{prefix}_loss"] = self._evaluation_loss.total(logits, targets).item() / len(logits)
        return output._replace(metrics=metrics)

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> DataLoader[Any]:
        """The one private method of Trainer that is overridden: every loader is built here."""
        is_training = kwargs.get("is_training", False)
        data_name = _TRAINING_DATA if is_training else _EVALUATION_DATA
        reader = self._reader_for(dataset, data_name)
        # Evaluation data may lack the column, and is then scored on the usual ones.
        required_column = self._label_column if is_training else None
        check_targets(dataset, reader, data_name, required_column)

        # Trainer drops every column that is neither a label nor an argument of `forward`.
        self._set_signature_columns_if_needed()
        self._signature_columns = list(dict.fromkeys([*self._signature_columns, *reader.columns]))
        collator = self.data_collator
        self.data_collator = TargetsAroundCollator(collator, reader, data_name, required_column)
        try:
            return super()._get_dataloader(with_targets_shown(dataset, reader), *args, **kwargs)
        finally:
            self.data_collator = collator

    def _reader_for(self, dataset: Any, data_name: str) -> TargetReader:
        """Match the dataset's classes to the model's. It is done each time, since `model_init` replaces the model."""
        check_single_label(self.model)
        self.model.config.problem_type = "single_label_classification"
        # Rows without names are taken to be in the order of the training data.
        classes = dataset_classes(dataset, self._label_column) or dataset_classes(
            self.train_dataset, self._label_column
        )
        name_model(self.model, self._label_order, classes)
        outputs = outputs_for(self.model, classes, data_name)
        if outputs is not None:
            self._log_once(
                f"The data's classes ({listed(classes or ())}) are matched by name to the model's "
                f"({listed(class_names(self.model))}). Do not reorder the labels yourself as well."
            )
        return TargetReader(self._label_column, outputs, self._num_classes)

    @property
    def _num_classes(self) -> int:
        return len(class_names(self.model))

    @property
    def _counts_across_processes(self) -> bool:
        return self.compute_loss_func is None or self.args.average_tokens_across_devices

    def _evaluation_sets(self) -> dict[str, Any]:
        if isinstance(self.eval_dataset, dict):
            return self.eval_dataset
        return {} if self.eval_dataset is None else {"": self.eval_dataset}

    def _targets_of(self, inputs: Mapping[str, Any]) -> BatchTargets:
        if targets := BatchTargets.from_inputs(inputs, self._num_classes):
            return targets
        raise AmbiNLIError(
            "The data has no targets. Put them in label_dist, label or labels, or name a column with label_column=."
        )

    def _log_once(self, message: str) -> None:
        if message not in self._logged and self.is_world_process_zero():
            logger.warning(message)
        self._logged.add(message)
