"""Fine-tune an encoder on a file of labelled texts. Takes the flags below and those of TrainingArguments."""

from dataclasses import dataclass
from typing import Any

import transformers

import hf_ambinli


@dataclass
class ScriptArguments:
    model_name_or_path: str
    train_file: str
    validation_file: str


def main() -> None:
    argument_types: Any = (ScriptArguments, transformers.TrainingArguments)
    script_args, args = transformers.HfArgumentParser(argument_types).parse_args_into_dataclasses()
    transformers.set_seed(args.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(script_args.model_name_or_path)

    def tokenize(rows: dict[str, list[str]]) -> Any:
        return tokenizer(rows["text"], rows.get("text_pair"), truncation=True)

    train = hf_ambinli.load_annotations(script_args.train_file).map(tokenize, batched=True)
    classes = train.features["label"].names
    held_out = hf_ambinli.load_annotations(script_args.validation_file, labels=classes).map(tokenize, batched=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        script_args.model_name_or_path, num_labels=len(classes)
    )

    data = {"train_dataset": train, "eval_dataset": held_out}
    trainer = hf_ambinli.SoftLabelTrainer(model, args, **data, processing_class=tokenizer)
    trainer.train()
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_model()


if __name__ == "__main__":
    main()
