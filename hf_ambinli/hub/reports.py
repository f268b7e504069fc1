"""A report quotes rows, so it is pushed only if their corpora allow it, and only with the model that it is about."""

import re
from collections.abc import Iterable
from pathlib import Path

from datasets import Dataset

from ..core.errors import AmbiNLIError
from ..data.provenance import MEDNLI, mentioned_in
from ..data.rows import corpora_of
from .saving import REPORT_NAME, RESULTS_NAME, model_digest

_NOTE = "<!-- Corpora quoted here: {}; model: {} -->\n"


def sign_report(directory: Path, datasets: Iterable[Dataset]) -> None:
    """End the report in `directory` with a comment that names the corpora among `datasets` and the model there."""
    corpora = sorted(frozenset().union(*map(corpora_of, datasets)))
    with (directory / REPORT_NAME).open("a", encoding="utf-8") as report:
        report.write(_NOTE.format(", ".join(corpora) or "none that is known", model_digest(directory)))


def check_report(directory: Path) -> None:
    for name in (REPORT_NAME, RESULTS_NAME):
        if not (directory / name).is_file():
            raise AmbiNLIError(f"{directory} has no {name}. Leave out --push-report.")
    note = re.search(_NOTE.format("(.*)", "(.*)") + r"\Z", (directory / REPORT_NAME).read_text(encoding="utf-8"))
    if note is None:
        raise AmbiNLIError(f"{directory / REPORT_NAME} does not say whose rows it quotes. Leave out --push-report.")
    check_quotable(mentioned_in(note[1]))
    if note[2] != model_digest(directory):
        raise AmbiNLIError(f"The model in {directory} has changed since its report was made. Leave out --push-report.")


def check_quotable(corpora: Iterable[str]) -> None:
    if MEDNLI.name in corpora:
        raise AmbiNLIError("The report quotes MedNLI, whose text may not be shared. Leave out --push-report.")
