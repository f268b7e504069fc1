"""Model cards, from the templates in hub_cards/."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData

from ..core.labels import are_nli


def calibrated_model_card(source: str, classes: Sequence[str], method: str, temperature: float | None) -> ModelCard:
    # A local path means nothing to the card's readers, and may be private.
    is_hub_id = source.count("/") == 1 and not source.startswith((".", "/", "~")) and not Path(source).exists()
    data = ModelCardData(
        base_model=source if is_hub_id else None,
        library_name="transformers",
        pipeline_tag="text-classification",
        tags=["hf-ambinli", "calibrated"],
    )
    template = files("hf_ambinli.hub_cards").joinpath("calibrated_model.md").read_text(encoding="utf-8")
    return ModelCard.from_template(
        data, template_str=template, method=method, temperature=temperature, takes_pairs=are_nli(classes)
    )
