"""Match a dataset's classes to those of a model that is to be trained."""

from collections.abc import Sequence
from typing import Any

import torch

from ..core.errors import AmbiNLIError, listed, warn
from ..core.labels import apply_label_order, are_unnamed
from ..core.models import class_names, model_name, name_classes
from ..data.alignment import match_classes


def name_model(model: Any, label_order: str | Sequence[str] | None, data_classes: Sequence[str] | None) -> None:
    """Give the model `label_order`'s names, or if it has none, the data's."""
    classes = apply_label_order(class_names(model), label_order, model_name(model))
    if data_classes and are_unnamed(classes):
        if len(data_classes) != len(classes):
            raise AmbiNLIError(
                f"The data has {len(data_classes)} classes ({listed(data_classes)}), but {model_name(model)} has "
                f"{len(classes)}. Load it with num_labels={len(data_classes)}."
            )
        if _has_trained_head(model):
            warn(
                f"{model_name(model)} does not name its classes, so it takes the data's: {listed(data_classes)}. "
                "If it was trained in another order, give that with label_order=."
            )
        classes = list(data_classes)
    if classes != class_names(model):
        name_classes(model.config, classes)


def outputs_for(model: Any, data_classes: Sequence[str] | None, data_name: str) -> list[int] | None:
    """The model's output for each of the data's classes, or None where they go by position."""
    if data_classes is None:
        return None
    classes = class_names(model)
    outputs = [output for output in match_classes(data_classes, classes)[0] if output is not None]
    if len(outputs) < len(data_classes):
        raise AmbiNLIError(
            f"The classes of {data_name} are {listed(data_classes)}, but {model_name(model)} has {listed(classes)}. "
            "Rename the model's with label_order=, or load it with the data's id2label and "
            "ignore_mismatched_sizes=True."
        )
    return None if outputs == list(range(len(classes))) else outputs


def _has_trained_head(model: Any) -> bool:
    if not any("SequenceClassification" in name for name in model.config.architectures or ()):
        return False
    layers = (module for module in reversed(list(model.modules())) if isinstance(module, torch.nn.Linear))
    bias = next((layer.bias for layer in layers if layer.out_features == model.config.num_labels), None)
    # A new layer's bias starts at zero.
    return bias is None or bool(bias.any())
