"""Choose the ensemble of docs/results.md on held-out votes. ChaosNLI is never read here.

    python benchmarks/choose_recipe.py FOLDER

FOLDER holds what the `prepare` commands of that page write. Each candidate's scores are kept there, so that a run
can be resumed. Every candidate runs its members anew, which takes a GPU minutes and a small CPU hours.
"""

import argparse
import itertools
import json
from pathlib import Path
from statistics import mean

from hf_ambinli import EnsemblePipeline, TemperatureScaler, load_annotations, score

MODELS = [
    "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli",
    "cross-encoder/nli-deberta-v3-base",
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    "cross-encoder/nli-deberta-v3-xsmall",
    "cross-encoder/nli-MiniLM2-L6-H768",
]
FIT_FILES = {"SNLI": "snli/fit.jsonl", "SNLI and ANLI": "mixed.jsonl"}
HELD_OUT_FILES = {"SNLI": "snli/held_out.jsonl", "ANLI": "anli/held_out.jsonl"}
# How many of the models, and how they are combined. A plain mean has equal weights and no final temperature.
COMBINATIONS = [(1, "plain mean"), *itertools.product((3, 5), ("plain mean", "mean_probs", "mean_logits"))]
RESULTS = Path(__file__).parents[1] / "docs" / "results" / "choice.json"


def held_out_kl(folder: Path, fit_name: str, method: str, count: int, strategy: str) -> list[float]:
    fit = load_annotations(folder / FIT_FILES[fit_name])
    if strategy == "plain mean":
        scalers = [TemperatureScaler.from_pretrained(name).fit(fit, method=method) for name in MODELS[:count]]
        ensemble = EnsemblePipeline(scalers)
    else:
        ensemble = EnsemblePipeline(MODELS[:count], strategy=strategy).fit(fit, method=method)
    datasets = (load_annotations(folder / file) for file in HELD_OUT_FILES.values())
    losses = []
    for dataset in datasets:
        columns = [ensemble.labels.index(name) for name in dataset.features["label"].names]
        losses.append(score(ensemble.predict_proba(dataset)[:, columns], dataset["label_dist"])["kl"])
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rows = []
    for fit_name, method, (count, strategy) in itertools.product(FIT_FILES, ("temperature", "head"), COMBINATIONS):
        kept = folder / "candidates" / f"{fit_name}, {method}, {count}, {strategy}.json"
        if not kept.exists():
            kept.parent.mkdir(exist_ok=True)
            kept.write_text(json.dumps(held_out_kl(folder, fit_name, method, count, strategy)))
        losses = json.loads(kept.read_text())
        rows.append([fit_name, method, count, strategy if count > 1 else None, *losses, mean(losses)])
    rows.sort(key=lambda row: row[-1])
    columns = ["Fitted on", "Method", "Members", "Combined by", *(f"KL on {name}" for name in HELD_OUT_FILES), "Mean"]
    RESULTS.write_text(json.dumps({"tables": {"all": {"columns": columns, "rows": rows}}}, indent=1) + "\n")
    print("The choice:", *rows[0][:4], sep="\n  ")


if __name__ == "__main__":
    main()
