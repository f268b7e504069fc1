"""Calibration on arrays, for logits from any source."""

from dataclasses import replace

from ..core.arrays import ArrayLike, Floats, as_logits, softmax
from ..core.errors import AmbiNLIError, check_choice
from ..targets import as_targets
from .methods import FEATURE_METHODS, LOGIT_METHODS, OBJECTIVES, Fit, fit_method


class Calibration:
    """A fitted map from logits to calibrated logits. Get one from `fit_calibration`."""

    def __init__(self, fit: Fit, num_classes: int) -> None:
        self._fit = replace(fit, held_out_logits=None)
        self._num_classes = num_classes

    @property
    def temperature(self) -> float | None:
        """What the logits are divided by, or None after any method but `temperature`."""
        return self._fit.temperature if self._fit.method == "temperature" else None

    def transform(self, logits: ArrayLike) -> Floats:
        """Map `(N, K)` logits to calibrated `(N, K)` logits."""
        values = as_logits(logits)
        if values.shape[1] != self._num_classes:
            raise AmbiNLIError(
                f"This calibration was fitted on {self._num_classes} classes, but the logits have {values.shape[1]}. "
                "Pass logits of the model that it was fitted on."
            )
        return self._fit.transform(values)

    def predict_proba(self, logits: ArrayLike) -> Floats:
        """Map `(N, K)` logits to calibrated `(N, K)` probabilities."""
        return softmax(self.transform(logits))

    def __repr__(self) -> str:
        return f"Calibration(method={self._fit.method!r}, temperature={self.temperature!r})"


def fit_calibration(
    logits: ArrayLike,
    references: ArrayLike,
    *,
    method: str = "temperature",
    objective: str = "cross_entropy",
    majority_labels: ArrayLike = None,
    seed: int = 0,
) -> Calibration:
    """Fit a calibration on rows that the model was not trained on.

    Args:
        logits: `(N, K)` logits, not probabilities.
        references: `(N,)` class indices, or `(N, K)` distributions or vote counts.
        method: `temperature`, `vector` or `matrix`. Only the first is sure to keep accuracy.
        objective: `cross_entropy` or `jsd` against the references; `nll` or `ece` against the majority label.
        majority_labels: `(N,)` gold labels. By default, the first largest share of each row.
        seed: Of the folds that set how strongly `vector` and `matrix` are regularised.

    Example:
        >>> calibration = fit_calibration([[4.0, 0.0], [0.0, 4.0]], [[3, 1], [1, 3]])
        >>> round(calibration.temperature, 3)
        3.641
        >>> calibration.predict_proba([[4.0, 0.0]]).round(2).tolist()
        [[0.75, 0.25]]
    """
    if method in FEATURE_METHODS:
        raise AmbiNLIError(f"The method {method!r} needs a model, not only its logits. Use TemperatureScaler.fit.")
    check_choice("method", method, LOGIT_METHODS)
    check_choice("objective", objective, OBJECTIVES)
    values = as_logits(logits)
    targets = as_targets(references, values.shape, majority_labels)
    return Calibration(fit_method(values, targets, method, objective, seed=seed), targets.num_classes)
