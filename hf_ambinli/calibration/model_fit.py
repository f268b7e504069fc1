"""Fit a calibration to a model: what to read from it, and what to make of that."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..core.arrays import Floats
from ..core.errors import check_choice
from ..data.alignment import Alignment
from ..inference import Runner
from ..targets import Targets
from .folding import FoldableModel, Tap
from .head import Head
from .methods import FEATURE_METHODS, LOGIT_METHODS, OBJECTIVES, fit_method
from .record import Record


@dataclass(frozen=True)
class Fitter:
    """Gives a calibrated last layer and its record. An earlier calibration is replaced, not built upon."""

    method: str = "temperature"
    objective: str = "cross_entropy"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, (*LOGIT_METHODS, *FEATURE_METHODS))
        check_choice("objective", self.objective, OBJECTIVES)

    def taps(self, foldable: FoldableModel) -> list[Tap]:
        """The uncalibrated logits and, only where the method needs so much memory, the head's input."""
        features: list[Tap] = [torch.Tensor.float] if self.method in FEATURE_METHODS else []
        return [foldable.uncalibrated_head, *features]

    def fit_texts(
        self, foldable: FoldableModel, runner: Runner, rows: Sequence[tuple[str, ...]], alignment: Alignment
    ) -> tuple[Head, Record]:
        outputs = foldable.run(runner, rows, alignment.data_name, *self.taps(foldable))
        alignment.check_order(outputs[:, : len(alignment.classes)])
        return self.fit_outputs(foldable, outputs, alignment.targets)

    def fit_outputs(self, foldable: FoldableModel, outputs: Floats, targets: Targets) -> tuple[Head, Record]:
        uncalibrated = foldable.uncalibrated_head
        logits, features = outputs[:, : targets.num_classes], outputs[:, targets.num_classes :]
        fit = fit_method(
            logits,
            targets,
            self.method,
            self.objective,
            features=features if features.size else None,
            # GPT-2 and Llama have no bias in their last layer, and would drop one on loading.
            with_bias=uncalibrated.bias is not None,
            seed=self.seed,
        )
        if fit.method == "temperature":
            record = Record(fit.method, fit.temperature, self.objective, len(logits))
        else:
            record = Record(fit.method, None, self.objective, len(logits), uncalibrated)
        return uncalibrated.calibrated_by(fit), record
