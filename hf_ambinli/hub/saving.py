"""Write output in a temporary place and move it in whole, sparing files that we did not write."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from ..core.errors import AmbiNLIError, listed, warn

MANIFEST_NAME = ".ambinli-files.json"
CARD_NAME = "README.md"
# Every name that loading a model looks for. One left over from another model would be loaded with the new one.
MODEL_FILES = (
    "config.json",
    "adapter_config.json",
    "model*.safetensors*",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
)


@contextmanager
def staged_directory(
    destination: str | os.PathLike[str], claims: Sequence[str], *, overwrite: bool, any_author: bool = False
) -> Iterator[Path]:
    """Yield an empty folder, whose files move to `destination` if the block ends without an error.

    Args:
        claims: Patterns of the names that this kind of output has. Our earlier files of such names are replaced.
        overwrite: Whether `destination` may hold anything at all.
        any_author: Whether claimed files that we did not write are replaced too, as `save_pretrained` does.
    """
    destination = Path(destination).expanduser()
    if destination.exists() and not destination.is_dir():
        raise AmbiNLIError(f"{destination} is a file, but this output is a folder. Choose another name.")
    if not overwrite and _names_in(destination):
        raise AmbiNLIError(f"{destination} already exists. Choose another folder, or pass --overwrite.")
    if not any_author:
        _refuse_foreign(destination, _claimed(destination, claims))

    with _scratch_folder(destination) as scratch:
        staging = scratch / "new"
        staging.mkdir()
        yield staging
        ours = _read_manifest(destination)
        _keep_users_card(staging, destination, ours)
        new = _names_in(staging) - {MANIFEST_NAME}
        if not any_author:
            _refuse_foreign(destination, new & _names_in(destination))
        outdated = {name for name in _claimed(destination, claims) if name in ours or name in new}
        _refuse_shadowing(destination, _claimed(destination, claims) - outdated)
        kept = {name: digest for name, digest in ours.items() if name in _names_in(destination) - outdated}
        files = kept | {name: _digest(staging / name) for name in sorted(new)}
        (staging / MANIFEST_NAME).write_text(json.dumps({"format_version": 1, "files": files}, indent=2) + "\n")
        _move_in(staging, destination, outdated, backup=scratch / "old")


@contextmanager
def staged_file(destination: str | os.PathLike[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a path, whose file moves to `destination` if the block ends without an error."""
    destination = Path(destination).expanduser()
    if destination.is_dir():
        raise AmbiNLIError(f"{destination} is a folder, but this output is a file. Choose another name.")
    if destination.exists() and not (overwrite and destination.is_file()):
        raise AmbiNLIError(f"{destination} already exists. Choose another name, or pass --overwrite.")
    with _scratch_folder(destination) as scratch:
        yield scratch / destination.name
        destination.parent.mkdir(parents=True, exist_ok=True)
        (scratch / destination.name).replace(destination)


@contextmanager
def _scratch_folder(destination: Path) -> Iterator[Path]:
    # In the nearest folder that exists: a rename is atomic only within one file system.
    nearest = next(folder for folder in (destination, *destination.absolute().parents) if folder.is_dir())
    try:
        if any(parent.is_file() for parent in destination.parents):
            raise NotADirectoryError(0, "A part of the path is a file")
        scratch = Path(tempfile.mkdtemp(prefix=".ambinli-tmp-", dir=nearest))
    except OSError as error:
        raise AmbiNLIError(f"Cannot write to {destination}: {error.strerror}. Choose another place.") from None
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_in(staging: Path, destination: Path, outdated: set[str], backup: Path) -> None:
    if not destination.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        staging.rename(destination)
        return
    # File by file, since the folder may be a mount point or hold other files. Nothing loads without config.json,
    # so it leaves first and arrives last.
    backup.mkdir()
    arriving = sorted(_names_in(staging), key=lambda name: name == "config.json")
    leaving = sorted((outdated | set(arriving)) & _names_in(destination), key=lambda name: name != "config.json")
    moves = [(destination / name, backup / name) for name in leaving]
    moves += [(staging / name, destination / name) for name in arriving]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        raise


def _keep_users_card(staging: Path, destination: Path, ours: dict[str, str | None]) -> None:
    card = destination / CARD_NAME
    if (staging / CARD_NAME).exists() and card.exists() and _digest(card) != ours.get(CARD_NAME):
        (staging / CARD_NAME).unlink()
        warn(f"{card} holds your own text, so it was kept. Check that it still describes the model.")


def _refuse_foreign(destination: Path, names: set[str]) -> None:
    if foreign := sorted(names - _read_manifest(destination).keys()):
        raise AmbiNLIError(
            f"{destination} holds {listed(foreign)}, which hf-ambinli did not write and so will not replace. "
            "Choose another folder."
        )


def _refuse_shadowing(destination: Path, left_over: set[str]) -> None:
    if shadows := sorted(left_over & {"adapter_config.json", "model.safetensors"}):
        raise AmbiNLIError(
            f"{destination} holds {listed(shadows)}, which would be loaded in place of the new weights. "
            "Choose another folder."
        )


def _names_in(folder: Path) -> set[str]:
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    return {name for name in names if not name.startswith(".ambinli-tmp-")}


def _claimed(folder: Path, claims: Sequence[str]) -> set[str]:
    return {name for name in _names_in(folder) if (folder / name).is_file() and any(fnmatch(name, c) for c in claims)}


def _read_manifest(folder: Path) -> dict[str, str | None]:
    try:
        files = dict(json.loads((folder / MANIFEST_NAME).read_text())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return {name: digest for name, digest in files.items() if (folder / name).is_file()}


def _digest(path: Path) -> str | None:
    """Only the card has one: it is the file that people edit."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.name == CARD_NAME and path.is_file() else None
