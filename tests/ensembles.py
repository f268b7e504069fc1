"""Three tiny members that differ in family, tokenizer and class order, and what the stock pipeline makes of them."""

import numpy as np
import torch
from scipy.special import softmax
from transformers import pipeline

from .tiny import MODEL_CLASSES, NLI, logits_one_by_one, make_model, make_pairs, make_tokenizer, pipeline_probabilities

MEMBERS = {"bert": MODEL_CLASSES, "gpt2": ["N", "C", "E"], "xlnet": [name.upper() for name in NLI]}
# Each member's name for contradiction, entailment and neutral.
NAMES = [MODEL_CLASSES, ["C", "E", "N"], [name.upper() for name in MODEL_CLASSES]]
PAIRS = make_pairs(40)


def save_members(directory):
    for seed, (name, classes) in enumerate(MEMBERS.items()):
        model = make_model(name, classes, seed)
        logits, head = logits_one_by_one(model, PAIRS), list(model.children())[-1]
        if head.bias is not None:
            # A random model picks one class for nearly every row.
            scale = 2 / logits.std(axis=0).mean()
            head.weight.data *= scale
            head.bias.data = (head.bias.data - torch.tensor(logits.mean(axis=0)).float()) * scale
        model.save_pretrained(directory / name)
        make_tokenizer(name).save_pretrained(directory / name)
    return [str(directory / name) for name in MEMBERS]


def stock_members(folders, pairs, swapped=()):
    """`(M, N, K)`, in the first member's order, from one row at a time."""
    return np.array(
        [
            pipeline_probabilities(
                pipeline("text-classification", folder),
                [pair[::-1] if folder in swapped else pair for pair in pairs],
                names,
            )
            for folder, names in zip(folders, NAMES, strict=False)
        ]
    )


def rows_following(shares, pairs, votes=1000):
    counts = np.random.default_rng(0).multinomial(votes, shares / shares.sum(axis=1, keepdims=True)).tolist()
    return [
        {"id": f"q{index}", "premise": first, "hypothesis": second}
        | {"label_counter": dict(zip(MODEL_CLASSES, counts[index], strict=True))}
        for index, (first, second) in enumerate(pairs)
    ]


def softened(probabilities, temperature):
    return softmax(np.log(probabilities) / temperature, axis=-1)


def count_rows(model):
    """A list that gains the size of each batch that the model, or a copy of it, runs."""
    sizes = []
    model.register_forward_pre_hook(lambda _, __, kwargs: sizes.append(len(kwargs["input_ids"])), with_kwargs=True)
    return sizes
