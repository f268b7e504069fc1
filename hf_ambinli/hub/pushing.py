"""Push a saved model or ensemble in one commit."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo

from ..core.ensemble_format import carried_code
from ..processes import saves_models
from .destination import Destination
from .files import LOADED_FILES, matching, names_in, public_content
from .merging import CARD_NAME, Card
from .saving import EVIDENCE_FILES, REPORT_NAME, our_files


def push_model(save: Callable[[Path], None], repo_id: str, **kwargs: Any) -> CommitInfo | None:
    """Check the access, have `save` fill a temporary folder, and push that in place of any earlier model.

    Of several processes, only the first pushes, and the others get None.

    Args:
        kwargs: `private`, `revision`, `token`, `create_pr`, `commit_message` and `commit_description`.
    """
    if not saves_models():
        return None
    destination = Destination.of(repo_id, "model", kwargs).opened()
    with tempfile.TemporaryDirectory() as scratch:
        save(folder := Path(scratch))
        names = (name for name in names_in(folder) if name != REPORT_NAME)
        return push_files(destination, {name: folder / name for name in names}, card_in(folder))


def push_files(destination: Destination, files: Mapping[str, Path], card: Card | None) -> CommitInfo:
    contents = {name: public_content(path, card) for name, path in files.items()}
    # Without a new card, the old one stays, and so does what it shows.
    evidence = EVIDENCE_FILES if card else ()
    return destination.commit(
        contents, card, lambda present: _of_an_earlier_model(present) + matching(present, evidence)
    )


def card_in(folder: Path) -> Card | None:
    if not (folder / CARD_NAME).is_file():
        return None
    card = Card.load(folder / CARD_NAME)
    # The first cards had no fingerprints.
    return card.claimed() if not card.ours and CARD_NAME in our_files(folder) else card


def _of_an_earlier_model(present: list[str]) -> list[str]:
    members = matching(present, (f"member-[0-9]*/{name}" for name in LOADED_FILES))
    # Without members, a file such as models.py is the user's own.
    code = [file.name for file in carried_code()] if members else []
    return members + matching(present, (*LOADED_FILES, *code))
