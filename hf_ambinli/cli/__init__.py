"""The `hf-ambinli` command: arguments in, tables out."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..core.errors import AmbiNLIError, AmbiNLIWarning
from .commands import app
from .ensembles import ensemble, probe
from .output import say

app.command()(ensemble)
app.command()(probe)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake is one message and exit status 2."""
    with warnings.catch_warnings(), _notes_shown():
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
            if issubclass(category, AmbiNLIWarning):
                say(f"Warning: {message}")
            else:
                show_others(message, category, *args, **kwargs)

        warnings.simplefilter("default", AmbiNLIWarning)
        warnings.showwarning = show
        try:
            app(arguments, prog_name="hf-ambinli")
        except (AmbiNLIError, OSError) as error:
            say(f"Error: {error}")
            sys.exit(2 if isinstance(error, AmbiNLIError) else 1)


@contextmanager
def _notes_shown() -> Iterator[None]:
    """The package logs what it recognised in each file."""
    logger, handler = logging.getLogger("hf_ambinli"), logging.StreamHandler(sys.stderr)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
