"""Model cards, from the templates in hub_cards/. Nothing here uses the network."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from ..core.labels import are_nli
from .evidence import Evidence, Row, Scored
from .licences import inherited_licence, licences_of, metadata_of
from .merging import CARD_NAME, Card, as_list
from .names import dataset_id, hub_id, public_name, public_names
from .templates import render

__all__ = ["hub_id", "model_card", "write_calibrated_card", "write_ensemble_card"]

# Written for this purpose, so that no card quotes anyone's data.
_EXAMPLE = {"text": "The lights in the office were still on.", "text_pair": "Someone was working late."}


def write_calibrated_card(directory: Path, source: str, evidence: Evidence | None = None) -> None:
    """Write the card of the model saved in `directory`. By default, its results are those in the folder."""
    config = _read_config(directory)
    base, earlier = hub_id(source), metadata_of(source)
    if {"hf-ambinli", "calibrated"} <= set(map(str, as_list(earlier.get("tags")))):
        # A calibration replaces the earlier one, so the base stays the same.
        base = earlier.get("base_model", base)
    card = model_card(
        "calibrated_model.md",
        config,
        [source],
        evidence or Evidence.in_folder(directory),
        name=f"Calibrated {base or 'text classifier'}",
        label=lambda row: "Before calibration" if row["variant"] == "raw" else "This model",
        is_this_model=lambda row: row["variant"] != "raw",
        metadata={"base_model": base, "tags": ["calibrated"]},
    )
    card.save(directory / CARD_NAME)


def write_ensemble_card(
    directory: Path, sources: Sequence[str], *, fitted_on: str | None = None, scored: Sequence[Scored] = ()
) -> None:
    """Write the card of the ensemble saved in `directory`, with the results and the picture that are there.

    Args:
        sources: Each member's id on the Hub or local path, as given.
        fitted_on: The name of the data that it was fitted on, as given.
        scored: The ensemble's probabilities on held-out data, to show in place of the folder's results.
    """
    config = _read_config(directory)
    settings = config["ambinli"]
    is_calibrated = settings["fit"] is not None and settings["strategy"] != "majority_vote"
    ids = [*dict.fromkeys(filter(None, map(hub_id, sources)))]
    shown = public_names(sources, ids)
    members = [
        member | {"name": shown[source] if source else member["folder"], "licences": licences_of(source)}
        for member, source in zip(settings["members"], sources, strict=True)
    ]
    card = model_card(
        "ensemble.md",
        config,
        sources,
        Evidence.of(scored, directory) if scored else Evidence.in_folder(directory),
        name=f"{'Calibrated ensemble' if is_calibrated else 'Ensemble'} of {len(members)} text classifiers",
        label=(lambda row: "This ensemble") if scored else _ensemble_label,
        is_this_model=lambda row: bool(scored or row.get("saved")),
        metadata={
            "base_model": ids or None,
            "tags": ["ensemble", *["calibrated"] * is_calibrated],
            "datasets": as_list(dataset_id(fitted_on or "")),
        },
        members=members,
        is_calibrated=is_calibrated,
        fitted_on=fitted_on and public_name(fitted_on),
    )
    card.save(directory / CARD_NAME)


def model_card(
    template: str,
    config: Mapping[str, Any],
    sources: Sequence[str],
    evidence: Evidence,
    *,
    name: str,
    label: Callable[[Row], str],
    is_this_model: Callable[[Row], bool],
    metadata: Mapping[str, Any],
    **values: Any,
) -> Card:
    """What all model cards share. `label` titles a row of the results, and `metadata` adds to the usual entries."""
    classes = [config["id2label"][index] for index in sorted(config["id2label"], key=int)]
    settings = config.get("ambinli") or {}
    takes_pairs = are_nli(classes) or bool(
        settings.get("fitted_on_pairs") or (settings.get("fit") or {}).get("on_pairs")
    )
    fit_data = [data.partition(":")[0] for data in as_list(settings.get("fitted_on")) if "/" in data]
    results = evidence.eval_results(is_this_model)
    entries: dict[str, Any] = {"library_name": "transformers", "pipeline_tag": "text-classification"}
    entries |= {} if "license" in metadata else inherited_licence(sources)
    entries |= {
        **metadata,
        "tags": ["hf-ambinli", *metadata["tags"]],
        "datasets": [*dict.fromkeys([*metadata.get("datasets", ()), *fit_data, *evidence.hub_datasets])] or None,
        "widget": [_EXAMPLE if takes_pairs else {"text": _EXAMPLE["text"]}],
    }
    data = ModelCardData(**entries, model_name=name if results else None, eval_results=results or None)
    return render(
        template,
        data,
        name=name,
        classes=classes,
        settings=settings,
        example=_EXAMPLE,
        takes_pairs=takes_pairs,
        licences=as_list(data.license),
        evidence=evidence,
        tables=evidence.tables(label, is_this_model),
        **values,
    )


def _read_config(directory: Path) -> dict[str, Any]:
    return dict(json.loads((directory / "config.json").read_text(encoding="utf-8")))


def _ensemble_label(row: Row) -> str:
    if row["variant"] == "ensemble":
        title = "This ensemble" if row.get("saved") else "Ensemble"
        return f"{title}: {row['strategy']}" + (", fitted" if row["fitted"] else "")
    return str(row["model"]) + (", calibrated" if row["variant"] == "calibrated" else "")
