"""Label text with an ensemble, and train one small model on its distributions.

Takes the flags below and those of TrainingArguments, under `python` or `accelerate launch`:

    python trainer_examples/distil_ensemble.py --ensemble ensemble --train_file pairs.jsonl \\
      --model_name_or_path cross-encoder/nli-deberta-v3-xsmall --output_dir student
"""

import sys
from dataclasses import dataclass, field
from typing import Any

from datasets import ClassLabel, Dataset, load_dataset
from scipy.special import softmax
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    HfArgumentParser,
    TrainingArguments,
    set_seed,
)

from hf_ambinli import AmbiNLIError, EnsemblePipeline, SoftLabelTrainer, load_annotations, predict_logits


@dataclass
class ScriptArguments:
    ensemble: str = field(metadata={"help": "A saved ensemble's folder or Hub id."})
    model_name_or_path: str = field(metadata={"help": "The student: an encoder, or a classifier for the same task."})
    train_file: str = field(metadata={"help": "Texts in JSON Lines, CSV or Parquet. Any labels are ignored."})
    text_columns: list[str] = field(
        default_factory=lambda: ["premise", "hypothesis"], metadata={"help": "One column, or two for a pair."}
    )
    validation_file: str | None = field(default=None, metadata={"help": "People's votes, to score the student on."})
    max_length: int = field(default=256, metadata={"help": "Cut the student's rows to this many tokens."})


def label_texts(script: ScriptArguments, teacher: EnsemblePipeline) -> Dataset:
    """The texts, with the ensemble's distribution for each. These labels are a model's, and not people's."""
    builder = next((name for name in ("csv", "parquet") if f".{name}" in script.train_file), "json")
    # Left to itself, the CSV reader takes texts such as "None" for gaps.
    options = {"keep_default_na": False} if builder == "csv" else {}
    rows = load_dataset(builder, data_files=script.train_file, split="train", **options)
    if len(script.text_columns) > 2 or not set(script.text_columns) <= set(rows.column_names):
        raise AmbiNLIError(f"{script.train_file} has {rows.column_names}. Name one or two with --text_columns.")
    names = zip(("text", "text_pair"), script.text_columns, strict=False)
    texts = Dataset.from_dict({name: [str(text or "") for text in rows[column][:]] for name, column in names})

    # Unlike a call of the pipeline, this shows progress and shares the rows among processes.
    shares = softmax(predict_logits(teacher, texts), axis=1)
    labelled = texts.add_column("label_dist", shares.tolist())
    return labelled.add_column("label", shares.argmax(axis=1).tolist(), feature=ClassLabel(names=teacher.labels))


def main() -> None:
    argument_types: Any = (ScriptArguments, TrainingArguments)
    flags = ["--train_sampling_strategy", "group_by_length", *sys.argv[1:]]
    script, args = HfArgumentParser(argument_types).parse_args_into_dataclasses(flags)
    set_seed(args.seed)
    # Before the slow labelling, so that a wrong name shows at once.
    tokenizer = AutoTokenizer.from_pretrained(script.model_name_or_path)
    teacher = EnsemblePipeline.from_pretrained(script.ensemble)
    # A classifier for another task gets a new head.
    model = AutoModelForSequenceClassification.from_pretrained(
        script.model_name_or_path, num_labels=len(teacher.labels), ignore_mismatched_sizes=True, dtype="float32"
    )
    validation = load_annotations(script.validation_file) if script.validation_file else None

    def tokenize(rows: dict[str, list[str]]) -> Any:
        limit = min(script.max_length, tokenizer.model_max_length)
        return tokenizer(rows["text"], rows.get("text_pair"), truncation=True, max_length=limit)

    train = label_texts(script, teacher)
    trainer = SoftLabelTrainer(
        model,
        args,
        train_dataset=train.map(tokenize, batched=True),
        eval_dataset=None if validation is None else validation.map(tokenize, batched=True),
        processing_class=tokenizer,
    )
    trainer.train(args.resume_from_checkpoint)
    if validation is not None:
        metrics = trainer.evaluate()
        trainer.log_metrics("eval", metrics)
        trainer.save_metrics("eval", metrics)
    trainer.save_model()


if __name__ == "__main__":
    try:
        main()
    except (AmbiNLIError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
