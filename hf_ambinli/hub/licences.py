"""What a card inherits from those of the models that it is made from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name

from ..core.errors import AmbiNLIError
from .merging import CARD_NAME, Card, as_list
from .names import hub_id

UNKNOWN = "unknown"


def fetch_card(name: str, **options: Any) -> None:
    """Put a Hub model's card in the local cache, since loading the model does not. Options are `from_pretrained`'s."""
    if not hub_id(name) or _find_card(name) or constants.HF_HUB_OFFLINE or options.get("local_files_only"):
        return
    config = try_to_load_from_cache(name, "config.json", revision=options.get("revision"))
    # At the cached commit: a newer one would point the cache away from the weights that it holds.
    revision = Path(config).parent.name if isinstance(config, str) else options.get("revision")
    # Whatever goes wrong, the new card just says that the licence is not known.
    with suppress(Exception):
        hf_hub_download(name, CARD_NAME, revision=revision, token=options.get("token"))


def metadata_of(name: str) -> dict[str, Any]:
    """From the card in a model's folder or in the local cache."""
    with suppress(AmbiNLIError, OSError):
        if path := _find_card(name):
            return Card.load(path).metadata
    return {}


def licences_of(name: str) -> list[str]:
    return [str(licence) for licence in as_list(metadata_of(name).get("license"))] or [UNKNOWN]


def inherited_licence(sources: Sequence[str]) -> dict[str, Any]:
    """The metadata for a model made from `sources`, all of whose licences apply."""
    licences = list(dict.fromkeys(licence for source in sources for licence in licences_of(source))) or [UNKNOWN]
    named = next((metadata for metadata in map(metadata_of, sources) if "license_name" in metadata), {})
    details = {key: named[key] for key in ("license_name", "license_link") if key in named}
    return {"license": licences[0] if len(licences) == 1 else licences} | details


def _find_card(name: str) -> Path | None:
    if not hub_id(name):
        return path if name and (path := Path(name) / CARD_NAME).is_file() else None
    cache = Path(constants.HF_HUB_CACHE) / repo_folder_name(repo_id=name, repo_type="model")
    return max(cache.glob(f"snapshots/*/{CARD_NAME}"), key=lambda path: path.lstat().st_mtime, default=None)
