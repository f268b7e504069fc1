"""Push a model, an ensemble or a dataset that is already saved."""

from pathlib import Path

from huggingface_hub import CommitInfo

from ..hub.destination import Destination
from ..hub.pushing import push_saved_model


def push(path: Path, destination: Destination, *, with_report: bool = False) -> CommitInfo:
    with destination.pushing_again(path, *["--push-report"] * with_report):
        return push_saved_model(path.expanduser(), destination, with_report=with_report)
