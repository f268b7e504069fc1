"""What a text-classification pipeline is called with, as rows of one or two texts."""

from collections.abc import Mapping
from typing import Any

from .batching import Row
from .errors import AmbiNLIError, listed

_FORMS = 'Pass a text, a pair as {"text": ..., "text_pair": ...} or as a tuple, or a list of those.'


def is_one_input(inputs: Any) -> bool:
    """A tuple of texts is one pair, where a list of texts is several inputs."""
    if isinstance(inputs, tuple):
        return bool(inputs) and isinstance(inputs[0], str)
    return isinstance(inputs, str | bytes | Mapping) or not any(
        hasattr(inputs, name) for name in ("__iter__", "__getitem__")
    )


def as_row(value: Any) -> Row:
    if isinstance(value, Mapping):
        texts = _texts_of(value)
    elif isinstance(value, list | tuple):
        # The stock pipeline also takes a pair that is wrapped in a list of its own.
        texts = list(value[0] if len(value) == 1 and isinstance(value[0], list) else value)
    else:
        texts = [value]
    if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
        raise AmbiNLIError(f"{value!r:.200} is not a text or a pair of texts. {_FORMS}")
    return tuple(texts)


def _texts_of(record: Mapping[str, Any]) -> list[Any]:
    if "text" in record and record.get("text_pair") is not None:
        return [record["text"], record["text_pair"]]
    # Beside a lone `text`, another text may be the pair's other half, which must not be dropped.
    others = [key for key, value in record.items() if key not in ("text", "id", "label") and isinstance(value, str)]
    if others or "text" not in record:
        raise AmbiNLIError(f"An input has the keys {listed(record)}, which leave open what its texts are. {_FORMS}")
    return [record["text"]]
