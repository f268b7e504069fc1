"""What the studies share: their settings, their data, and runs whose logits are cached."""

import copy
import hashlib
import json
import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import TrainingArguments, set_seed

import hf_ambinli
from hf_ambinli import (
    AmbiNLIError,
    SoftLabelTrainer,
    TemperatureScaler,
    load_annotations,
    predict_logits,
    smooth_labels,
)

logger = logging.getLogger(__name__)

CHAOSNLI = ["chaosnli-snli", "chaosnli-mnli"]


@dataclass
class Settings:
    model: str = field(metadata={"help": "A trained classifier: a folder or a Hub id."})
    output_dir: str = field(default="studies", metadata={"help": "For the results, the tables and the figures."})
    cache_dir: str | None = field(
        default=None, metadata={"help": "For each run's logits. By default, cache/ in the output folder."}
    )
    train: list[str] = field(
        default_factory=lambda: ["snli:dev", "snli:test", "mnli:dev"],
        metadata={"help": "The votes to train on: anything that load_annotations reads."},
    )
    tests: list[str] = field(
        default_factory=lambda: [*CHAOSNLI],
        metadata={"help": "Only scored. No row of theirs is trained or fitted on."},
    )
    exclude: list[str] = field(
        default_factory=lambda: [*CHAOSNLI], metadata={"help": "Further rows that are never trained or fitted on."}
    )
    labels: list[str] | None = field(
        default=None, metadata={"help": "The data's classes, in the order of its numbers."}
    )
    label_order: list[str] | None = field(
        default=None, metadata={"help": "The classes of a model that only says LABEL_0."}
    )
    train_samples: int | None = field(default=None, metadata={"help": "Train on a seeded sample."})
    validation_samples: int | None = field(
        default=None, metadata={"help": "Take a seeded sample of each validation set."}
    )
    test_samples: int | None = field(default=None, metadata={"help": "Take a seeded sample of each test set."})
    epochs: float = field(default=1.0, metadata={"help": "Of each fine-tuning."})
    learning_rate: float = field(default=1e-5, metadata={"help": "It falls linearly to zero."})
    batch_size: int = field(default=64, metadata={"help": "Rows a step."})
    max_length: int | None = field(default=None, metadata={"help": "Cut rows to this many tokens."})
    freeze_embeddings: bool = field(default=False, metadata={"help": "Leave the word embeddings as they are."})
    bf16: bool = field(default=False, metadata={"help": "Train under bfloat16 autocast, and predict in bfloat16."})
    seed: int = field(default=0, metadata={"help": "Of the samples and of the training."})

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (name.endswith("_samples") or name == "epochs") and value is not None and value <= 0:
                raise AmbiNLIError(f"--{name} is {value}. Give a number above 0, or leave it out.")


@dataclass(frozen=True)
class Rows:
    """Texts or pairs, with `(N,)` gold labels and `(N, K)` shares, in the model's order of classes."""

    texts: list[tuple[str, ...]]
    gold: np.ndarray
    # One-hot where a row has only a gold label.
    shares: np.ndarray
    has_votes: np.ndarray

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: np.ndarray) -> "Rows":
        texts = [self.texts[index] for index in indices]
        return Rows(texts, self.gold[indices], self.shares[indices], self.has_votes[indices])

    def sample(self, count: int | None, seed: int) -> "Rows":
        return self.take(sample_indices(len(self), count, seed))

    def outside(self, others: Sequence["Rows"]) -> np.ndarray:
        """The rows whose text is in none of the others, whatever its case and spacing."""

        def plain(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple("".join(text.casefold().split()) for text in texts)

        taken = {plain(texts) for other in others for texts in other.texts}
        return np.flatnonzero([plain(texts) not in taken for texts in self.texts])

    def smoothed(self, target_probability: float | np.ndarray) -> "Rows":
        """These rows with the gold label as the target, keeping this share. At 1 that is the hard label."""
        shares = smooth_labels(self.gold, self.shares.shape[1], target_probability=target_probability)
        return Rows(self.texts, self.gold, shares, np.zeros(len(self), dtype=bool))


def join(parts: Sequence[Rows]) -> Rows:
    arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in ("gold", "shares", "has_votes"))
    return Rows([texts for part in parts for texts in part.texts], *arrays)


def sample_indices(total: int, count: int | None, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(total)[:count])


def short_name(source: str) -> str:
    """A file's name without its folder, so that results hold no local path."""
    is_local = source and Path(source.rpartition(":")[0] or source).exists()
    return Path(source).resolve().name if is_local else source


def short_names(sources: Sequence[str]) -> dict[str, str]:
    named = {short_name(source): source for source in sources}
    if len(named) < len(sources):
        raise AmbiNLIError(f"Some of {', '.join(sources)} have the same name, and so would their results. Rename one.")
    return named


class Runs:
    """One model: its data, and its logits before and after fine-tuning."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Unlike AutoModel, this refuses a checkpoint whose head would be random.
        loaded: Any = TemperatureScaler.from_pretrained(settings.model)
        self.model, self.tokenizer = loaded.model, loaded.processing_class
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
            self.model.config.pad_token_id = self.tokenizer.pad_token_id
        self.classes = self._class_names()
        self.cache = Path(settings.cache_dir or Path(settings.output_dir, "cache"))
        self.cache.mkdir(parents=True, exist_ok=True)
        self._model_key = self._describe_model()
        self._tests = {name: self.load(source) for name, source in short_names(settings.tests).items()}
        self.held_out = [*self._tests.values(), *map(self.load, sorted({*settings.exclude} - {*settings.tests}))]

    def load(self, source: str | Dataset) -> Rows:
        data = source if isinstance(source, Dataset) else load_annotations(source, labels=self.settings.labels)
        names = [name.casefold() for name in data.features["label"].names]
        if sorted(names) != sorted(self.classes):
            raise AmbiNLIError(
                f"The classes of {source if isinstance(source, str) else 'the data'} are {', '.join(names)}, but the "
                f"model's are {', '.join(self.classes)}. Name the data's with --labels, or the model's with "
                "--label_order."
            )
        columns = data.to_dict()
        votes = columns.get("label_dist", [None] * len(data))
        one_hot = np.eye(len(names))[columns["label"]]
        shares = np.array([hard if row is None else row for row, hard in zip(votes, one_hot, strict=True)])
        order = [names.index(name) for name in self.classes]
        texts = list(zip(*(columns[name] for name in ("text", "text_pair") if name in columns), strict=True))
        has_votes = np.array([row is not None for row in votes])
        return Rows(texts, one_hot[:, order].argmax(axis=1), shares[:, order], has_votes)

    def test_sets(self) -> dict[str, Rows]:
        return {
            name: rows.sample(self.settings.test_samples, self.settings.seed) for name, rows in self._tests.items()
        }

    def fit_rows(self, sources: Sequence[str], count: int | None, without: Sequence[Rows] = ()) -> Rows:
        """A sample to train or fit on. Whole test sets are left out, and not only their sampled rows."""
        rows = join([self.load(source) for source in sources])
        kept = rows.outside([*self.held_out, *without])
        if not len(kept):
            raise AmbiNLIError(f"Every row of {', '.join(sources)} is also in held-out data. Give other data.")
        logger.info("%s: %d of %d rows are outside the held-out data.", ", ".join(sources), len(kept), len(rows))
        return rows.take(kept).sample(count, self.settings.seed)

    def votes_to_train_on(self) -> Rows:
        return check_votes(self.fit_rows(self.settings.train, self.settings.train_samples))

    def logits(self, train: Rows | None, tests: Mapping[str, Rows]) -> dict[str, np.ndarray]:
        """Each test's logits after training on `train.shares`, or with None, of the model as it is."""
        training = None if train is None else [self._encode(train), train.shares.tolist(), self._recipe()]
        run_key = _digest([self._model_key, training])
        paths = {name: self.cache / f"{_digest([run_key, self._encode(rows)])}.npy" for name, rows in tests.items()}
        if missing := [name for name, path in paths.items() if not path.exists()]:
            model = copy.deepcopy(self.model)
            if train is not None:
                model.load_state_dict(self._trained_weights(train))
            model.to(torch.bfloat16 if self.settings.bf16 else torch.float32)
            for name in missing:
                logits = predict_logits(
                    model, tests[name].texts, processing_class=self.tokenizer, max_length=self.settings.max_length
                )
                # Moved in whole, so that an interrupted write is never taken for a finished run.
                with tempfile.NamedTemporaryFile(dir=self.cache, suffix=".part", delete=False) as partial:
                    np.save(partial, logits)
                Path(partial.name).replace(paths[name])
        return {name: np.load(path) for name, path in paths.items()}

    def _trained_weights(self, train: Rows) -> dict[str, torch.Tensor]:
        set_seed(self.settings.seed)
        model = copy.deepcopy(self.model).requires_grad_()
        recipe = self._recipe()
        model.get_input_embeddings().requires_grad_(not recipe.pop("freeze_embeddings"))
        data = Dataset.from_dict({**self._encode(train), "label_dist": train.shares.tolist()})
        args = TrainingArguments(str(self.cache), save_strategy="no", report_to="none", **recipe)
        SoftLabelTrainer(model, args, train_dataset=data, processing_class=self.tokenizer).train()
        return dict(model.state_dict())

    def _recipe(self) -> dict[str, Any]:
        """Training reads its settings from here alone, so none can be missing from the cache's key."""
        return {
            "num_train_epochs": self.settings.epochs,
            "learning_rate": self.settings.learning_rate,
            "per_device_train_batch_size": self.settings.batch_size,
            "train_sampling_strategy": "group_by_length",
            "freeze_embeddings": self.settings.freeze_embeddings,
            "bf16": self.settings.bf16,
            "seed": self.settings.seed,
            "use_cpu": not torch.accelerator.is_available(),
        }

    def _encode(self, rows: Rows) -> dict[str, list[list[int]]]:
        columns = map(list, zip(*rows.texts, strict=True))
        return dict(self.tokenizer(*columns, truncation=True, max_length=self.settings.max_length))

    def _describe_model(self) -> list[Any]:
        weights = hashlib.sha256()
        for tensor in self.model.state_dict().values():
            weights.update(tensor.contiguous().numpy())
        config = {name: value for name, value in self.model.config.to_dict().items() if name != "_name_or_path"}
        libraries = [hf_ambinli.__version__, *map(version, ("torch", "transformers", "accelerate"))]
        device = [str(torch.accelerator.current_accelerator(check_available=True)), torch.accelerator.device_count()]
        return [weights.hexdigest(), config, self.tokenizer.padding_side, self.settings.bf16, libraries, device]

    def _class_names(self) -> list[str]:
        config = self.model.config
        own = [config.id2label[index].casefold() for index in range(config.num_labels)]
        names = [name.casefold() for name in self.settings.label_order or own]
        if len(set(names)) != len(own) or any(name in own and own[i] != name for i, name in enumerate(names)):
            raise AmbiNLIError(
                f"--label_order says {', '.join(names)}, but the model's classes are {', '.join(own)}. "
                "Give one name for each of its outputs, in their order."
            )
        return names


def check_votes(rows: Rows) -> Rows:
    if not rows.has_votes.any():
        raise AmbiNLIError("The training data has gold labels only. Give --train data with votes, such as snli:test.")
    if not rows.has_votes.all():
        logger.warning("%d of %d training rows have no votes, and give their label.", sum(~rows.has_votes), len(rows))
    return rows


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
