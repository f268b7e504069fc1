"""Push a saved model or ensemble in one commit."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from .destination import Destination
from .evidence import REPORT_NAME
from .files import EVIDENCE_FILES, LOADED_FILES, model_files, names_in, public_content
from .merging import CARD_NAME, Card
from .saving import our_files


def push_model(save: Callable[[Path], None], repo_id: str, **kwargs: Any) -> CommitInfo:
    """Check the access, have `save` fill a temporary folder, and push that in place of any earlier model.

    Args:
        kwargs: `private`, `revision`, `token`, `create_pr`, `commit_message` and `commit_description`.
    """
    destination = Destination.of(repo_id, "model", kwargs).opened()
    with tempfile.TemporaryDirectory() as scratch:
        save(folder := Path(scratch))
        names = (name for name in names_in(folder) if name != REPORT_NAME)
        return push_files(destination, {name: folder / name for name in names}, card_in(folder))


def push_saved_model(folder: Path, destination: Destination, *, with_report: bool = False) -> CommitInfo:
    card = card_in(folder)
    names: Iterable[str] = [*model_files(folder, card), *[REPORT_NAME] * with_report]
    return push_files(destination, {name: folder / name for name in names}, card)


def push_files(destination: Destination, files: Mapping[str, Path], card: Card | None) -> CommitInfo:
    contents = {name: public_content(path, card) for name, path in files.items()}
    return destination.commit(contents, card, replaces=(*LOADED_FILES, *EVIDENCE_FILES))


def card_in(folder: Path) -> Card | None:
    if not (folder / CARD_NAME).is_file():
        return None
    card = Card.load(folder / CARD_NAME)
    # The first cards had no fingerprints.
    return card.claimed() if not card.ours and CARD_NAME in our_files(folder) else card
