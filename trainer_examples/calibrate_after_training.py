"""Fine-tune with the stock Trainer on gold labels, then calibrate the result to the votes.

python trainer_examples/calibrate_after_training.py --model_name_or_path distilbert/distilbert-base-uncased \\
    --train_file train.jsonl --validation_file validation.jsonl --output_dir calibrated
"""

from dataclasses import dataclass, field
from typing import Any

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
)

from hf_ambinli import TemperatureScaler, compute_metrics, load_annotations


@dataclass
class ScriptArguments:
    model_name_or_path: str = field(metadata={"help": "A pretrained encoder, without a classification head."})
    train_file: str = field(metadata={"help": "Labelled rows to train on."})
    validation_file: str = field(metadata={"help": "Votes. One half calibrates the model, and the other scores it."})


def main() -> None:
    argument_types: Any = (ScriptArguments, TrainingArguments)
    script_args, training_args = HfArgumentParser(argument_types).parse_args_into_dataclasses()
    train = load_annotations(script_args.train_file)
    classes = train.features["label"].names
    validation = load_annotations(script_args.validation_file, labels=classes)
    halves = validation.train_test_split(test_size=0.5, seed=training_args.seed)

    tokenizer = AutoTokenizer.from_pretrained(script_args.model_name_or_path)
    model = AutoModelForSequenceClassification.from_pretrained(
        script_args.model_name_or_path,
        id2label=dict(enumerate(classes)),
        label2id={name: index for index, name in enumerate(classes)},
    )

    def tokenize(rows: dict[str, list[str]]) -> Any:
        return tokenizer(rows["text"], rows.get("text_pair"), truncation=True)

    Trainer(model, training_args, train_dataset=train.map(tokenize, batched=True), processing_class=tokenizer).train()

    # The wrapper, unlike the bare model, takes distributions as labels.
    test = halves["test"].map(tokenize, batched=True)
    if "label_dist" in test.column_names:
        test = test.remove_columns("label").rename_column("label_dist", "labels")
    scaler = TemperatureScaler(model, processing_class=tokenizer)
    evaluator = Trainer(scaler, training_args, processing_class=tokenizer, compute_metrics=compute_metrics)
    evaluator.log_metrics("before", evaluator.evaluate(test, metric_key_prefix="before"))
    scaler.fit(halves["train"])
    evaluator.log_metrics("after", evaluator.evaluate(test, metric_key_prefix="after"))
    evaluator.save_model()


if __name__ == "__main__":
    main()
