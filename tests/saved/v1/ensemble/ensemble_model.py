"""An ensemble as the config and model that the transformers loader expects."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from .arrays import Floats, softmax
from .combining import Rule
from .ensemble_format import MODEL_TYPE, Manifest, SavedMember, member_folder
from .errors import AmbiNLIError, first_line
from .members import Member, columns_of
from .models import placed, quiet_transformers

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")
_MODEL_OPTIONS = ("attn_implementation", "device_map", "dtype", "quantization_config")
LOADING_OPTIONS = (*_HUB_OPTIONS, *_MODEL_OPTIONS, "subfolder", "trust_remote_code")


class EnsembleConfig(PreTrainedConfig):
    model_type = MODEL_TYPE


class EnsembleModel(PreTrainedModel):
    """The members, and the rule that combines them. It takes texts, since each member has its own tokenizer."""

    config_class = EnsembleConfig

    def __init__(
        self,
        members: Sequence[Member],
        rule: Rule,
        sources: Sequence[str | None],
        fit: Mapping[str, Any] | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        saved = [
            SavedMember(member_folder(position), source, member.swap_pair)
            for position, (member, source) in enumerate(zip(members, sources, strict=True))
        ]
        manifest = Manifest(list(labels or members[0].classes), saved, rule, fit)
        super().__init__(EnsembleConfig(**manifest.as_config()))
        self.manifest, self.members = manifest, list(members)
        self.columns = [columns_of(each.name, each.classes, members[0].name, manifest.labels) for each in members]
        # So that `to`, `device` and `parameters` reach the members.
        self.models = torch.nn.ModuleList(member.model for member in members)

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:  # type: ignore[override]
        """Load every member, in float32 unless `dtype` says otherwise."""
        name = os.fspath(name_or_path)
        hub = {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
        prefix = f"{kwargs['subfolder']}/" if kwargs.get("subfolder") else ""
        manifest = Manifest.read(read_config(name, subfolder=kwargs.get("subfolder") or "", **hub), name)
        options = {"dtype": torch.float32} | {key: kwargs[key] for key in _MODEL_OPTIONS if key in kwargs}
        members = [
            Member.load(name, prefix + each.folder, each.swap_pair, options, **hub) for each in manifest.members
        ]
        sources = [member.source for member in manifest.members]
        model = cls(members, manifest.rule, sources, manifest.fit, manifest.labels)
        model.name_or_path = name
        return model

    def save_pretrained(self, directory: str | os.PathLike[str], *, max_shard_size: int | str = "50GB") -> None:  # type: ignore[override]
        self.manifest.check_room(Path(directory))
        Path(directory).mkdir(parents=True, exist_ok=True)
        for member, saved in zip(self.members, self.manifest.members, strict=True):
            with quiet_transformers():
                member.model.save_pretrained(Path(directory, saved.folder), max_shard_size=max_shard_size)
            member.tokenizer.save_pretrained(Path(directory, saved.folder))
        self.manifest.save(Path(directory))

    def forward(self, *args: Any, **kwargs: Any) -> None:
        raise AmbiNLIError(
            "An ensemble takes texts and not tokens, since each member has its own tokenizer. Use it through "
            'pipeline("text-classification", ..., trust_remote_code=True) or EnsemblePipeline.from_pretrained.'
        )

    def place(self, device: str | torch.device | None) -> None:
        """Move the members, or copies of them, so that the models that the caller gave stay where they are."""
        self.members = [replace(member, model=placed(member.model, device)) for member in self.members]
        self.models = torch.nn.ModuleList(member.model for member in self.members)

    def member_probabilities(self, run: Callable[[Member], Floats]) -> Floats:
        """`(M, N, K)` probabilities in the order of the labels, where `run` gives a member's logits."""
        pairs = zip(self.members, self.columns, strict=True)
        return np.stack([softmax(run(member))[:, columns] for member, columns in pairs])


def read_config(name: str, **hub: Any) -> dict[str, Any]:
    """A folder's or repository's config.json, as plain data."""
    try:
        config, _ = PreTrainedConfig.get_config_dict(name, **hub)
    except (OSError, ValueError, TypeError) as error:
        raise AmbiNLIError(
            f"The ensemble {name} could not be loaded. Give its folder, or its id on the Hub; a private one needs "
            f"`hf auth login`.\ntransformers said: {first_line(error)}"
        ) from error
    return config
