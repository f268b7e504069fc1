"""Fill the templates in hub_cards/, in which every value stays plain text."""

import json
import re
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jinja2
from huggingface_hub import CardData
from markupsafe import Markup

from ..report.study import counted_rows
from .merging import Card

# An underscore within a word is no emphasis.
_MARKDOWN_SYNTAX = re.compile(r"[`*\[\]<>|#&$~]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def render(template: str, metadata: CardData, **values: Any) -> Card:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files("hf_ambinli.hub_cards") / name).read_text(encoding="utf-8")),
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["rows"] = counted_rows
    text = environment.get_template(template).render(**values)
    return Card.parse(f"---\n{metadata.to_yaml()}\n---\n{text}").claimed()


def naming_repo(card: Card, repo_id: str, revision: str | None) -> Card:
    """The card, with its snippet loading from the given place."""
    place = f'"{repo_id}"' + (f", revision={json.dumps(revision)}" if revision else "")
    call = re.compile(r'(pipeline\("text-classification", |load_dataset\()"[^"]*"(, revision="[^"]*")?')
    card = card.edited(lambda paragraph: call.sub(lambda match: match[1] + place, paragraph))
    # Pushed back to where it came from, a model would be its own base.
    is_own_base = card.metadata.get("base_model") == repo_id
    return replace(card, metadata=card.metadata | {"base_model": None}) if is_own_base else card


def _as_text(value: Any) -> Any:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    # Two backslashes would open a formula on the Hub.
    return "&#92;".join(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", part) for part in " ".join(value.split()).split("\\"))
