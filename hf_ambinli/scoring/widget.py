"""The page of a metric Space. `evaluate`'s own widget needs a Gradio interface that no longer exists."""

import json

import evaluate
import gradio

from ..core.errors import AmbiNLIError
from .integrations import metric_path


def launch_widget(name: str) -> None:
    def compute(predictions: str, references: str = "null") -> dict[str, float]:
        # A module holds rows between calls, so visitors cannot share one.
        module = evaluate.load(metric_path(name), keep_in_memory=True)
        try:
            return module.compute(predictions=json.loads(predictions), references=json.loads(references))
        except (AmbiNLIError, json.JSONDecodeError) as error:
            raise gradio.Error(str(error)) from None

    metric = evaluate.load(metric_path(name))
    inputs = [gradio.Textbox("[[0.99, 0.01, 0.0]]", label="Predicted probabilities, as JSON")]
    if metric.needs_references:
        inputs.append(gradio.Textbox("[[57, 42, 1]]", label="Vote counts, shares or class indices, as JSON"))
    gradio.Interface(
        compute, inputs, gradio.JSON(label=name), title=name, description=metric.description, flagging_mode="never"
    ).launch()
