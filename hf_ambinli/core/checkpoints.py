"""Notice what transformers makes up, without an error, for a checkpoint that lacks it."""

from typing import Any

from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerBase


def load_weights(name: str, **kwargs: Any) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that the checkpoint did not give it."""
    model, report = AutoModelForSequenceClassification.from_pretrained(name, output_loading_info=True, **kwargs)
    return model, {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}


def knows_words(tokenizer: PreTrainedTokenizerBase) -> bool:
    """From a config alone, transformers builds a tokenizer that knows none."""
    words = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys() - set(tokenizer.all_special_tokens)
    return len(words) > 1
