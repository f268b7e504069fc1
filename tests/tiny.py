"""Real models of a tiny size, built offline, and data for them."""

import json

import numpy as np
import torch
import transformers
from scipy.special import softmax
from tokenizers import Tokenizer, models, pre_tokenizers, processors

NLI = ["entailment", "neutral", "contradiction"]
MODEL_CLASSES = ["contradiction", "entailment", "neutral"]
WORDS = ["a", "the", "dog", "cat", "child", "runs", "sleeps", "eats", "sings", "in", "park", "rain", "not", "red"]
VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *WORDS]

_ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "max_position_embeddings": 40,
    "initializer_range": 0.5,
}
ARCHITECTURES = {
    "bert": _ENCODER,
    "roberta": _ENCODER,
    "deberta-v2": _ENCODER | {"pooler_hidden_size": 16},
    "distilbert": {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32, "initializer_range": 0.5},
    "modernbert": _ENCODER | {"cls_token_id": 0, "sep_token_id": 2, "classifier_pooling": "mean"},
    "xlnet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 32, "initializer_range": 0.5},
    "bart": {"d_model": 16, "init_std": 0.5, "max_position_embeddings": 40}
    | {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
    },
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1},
    "gpt2": {
        "n_embd": 16,
        "n_layer": 1,
        "n_head": 2,
        "n_positions": 40,
        "initializer_range": 0.5,
        "pad_token_id": None,
    },
    "llama": _ENCODER,
}


def make_tokenizer(architecture="bert"):
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(VOCABULARY)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    if architecture != "gpt2":
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        unk_token="<unk>",
        eos_token="</s>",
        pad_token=None if architecture == "gpt2" else "<pad>",
        model_input_names=["input_ids", "attention_mask", *(["token_type_ids"] if architecture == "bert" else [])],
    )


def make_model(architecture="bert", classes=MODEL_CLASSES, seed=0, **overrides):
    settings = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    settings |= {"id2label": dict(enumerate(classes)), "label2id": {name: index for index, name in enumerate(classes)}}
    config = transformers.AutoConfig.for_model(architecture, **settings | ARCHITECTURES[architecture] | overrides)
    torch.manual_seed(seed)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for name, parameter in model.named_parameters():
        # Biases start at zero, where a fold that forgot them would pass.
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    return model


def save_model(directory, architecture="bert", dtype=torch.float32, **kwargs):
    make_model(architecture, **kwargs).to(dtype).save_pretrained(directory)
    make_tokenizer(architecture).save_pretrained(directory)
    return directory


def make_pairs(count, seed=0):
    rng = np.random.default_rng(seed)
    return [tuple(" ".join(rng.choice(WORDS, rng.integers(3, 7))) for _ in range(2)) for _ in range(count)]


def logits_one_by_one(model, pairs, tokenizer=None):
    """The oracle for inference: the model itself, on one row at a time."""
    tokenizer = tokenizer or make_tokenizer(model.config.model_type)
    with torch.no_grad():
        return np.array([model(**tokenizer(*pair, return_tensors="pt")).logits[0].double().numpy() for pair in pairs])


def pipeline_probabilities(classifier, pairs, classes=MODEL_CLASSES):
    outputs = classifier([{"text": first, "text_pair": second} for first, second in pairs], top_k=None)
    return np.array([[{entry["label"]: entry["score"] for entry in row}[name] for name in classes] for row in outputs])


def rows_voted_like(model, count=60, temperature=2.0, shift=(0, 0, 0), seed=0):
    """Rows of 1,000 votes each, which follow the model's logits at the given temperature."""
    pairs = make_pairs(count, seed)
    shares = softmax(logits_one_by_one(model, pairs) / temperature + shift, axis=1)
    counts = np.random.default_rng(seed).multinomial(1000, shares).tolist()
    return [
        {"id": f"q{index}", "premise": first, "hypothesis": second}
        | {"label_counter": dict(zip(MODEL_CLASSES, counts[index], strict=True))}
        for index, (first, second) in enumerate(pairs)
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def snapshot(directory):
    return {path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")}
