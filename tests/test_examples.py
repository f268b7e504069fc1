"""The README's and the docs' Python, and the scripts in trainer_examples/, on a tiny model."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from hf_ambinli import TemperatureScaler

from .tiny import make_model, make_tokenizer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_snippets_run(page, model_dir, votes_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A folder of this name is loaded in place of the Hub's model.
    shutil.copytree(model_dir, "cross-encoder/nli-MiniLM2-L6-H768")
    shutil.copy(votes_file, "votes.jsonl")
    names = {}
    for block in python_blocks(page):
        exec(compile(block, page.name, "exec"), names)
        for expression, shown in re.findall(r"^(\S.*)  # -> (.*)$", block, re.MULTILINE):
            assert repr(eval(expression, names)) == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_model_cards_snippet_runs(model_dir, tmp_path):
    TemperatureScaler.from_pretrained(model_dir, temperature=2).save_pretrained(tmp_path)
    [block] = python_blocks(tmp_path / "README.md")
    names = {}
    exec(block.replace("<this model's folder or id>", str(tmp_path)), names)
    assert names["classifier"].model.config.ambinli["temperature"] == 2


def test_calibrate_after_training(votes_file, tmp_path, monkeypatch, capsys):
    make_model().bert.save_pretrained(tmp_path / "encoder")
    make_tokenizer().save_pretrained(tmp_path / "encoder")
    arguments = f"--model_name_or_path {tmp_path}/encoder --train_file {votes_file} --validation_file {votes_file}"
    training = f"--output_dir {tmp_path}/out --learning_rate 0.01 --num_train_epochs 10 --use_cpu"
    monkeypatch.setattr(sys, "argv", ["script", *arguments.split(), *training.split()])
    runpy.run_path(str(ROOT / "trainer_examples/calibrate_after_training.py"), run_name="__main__")
    before, after = map(float, re.findall(r"(?:before|after)_kl\s+=\s+(\S+)", capsys.readouterr().out))
    assert after < before
    assert TemperatureScaler.from_pretrained(tmp_path / "out").temperature > 1
