import json

import pytest

from benchmarks.tables import ROOT, TableError, fill, main, stale_pages

TABLES = {
    "ours": {
        "columns": ["Model", "JSD", "Change", "Rows"],
        "rows": [
            ["a|b", {"value": 0.25, "low": 0.2, "high": 0.3}, None, 1514],
            ["votes", 0.123456, {"difference": -0.02, "low": -0.05, "high": 0.01}, 3],
        ],
    },
    "theirs": {"columns": ["Model", "Paper"], "rows": [["other", 0.9], ["votes", 0.5]]},
    "unrelated": {"columns": ["Model", "Paper"], "rows": [["other", 0.9]]},
    "ragged": {"columns": ["Model", "JSD"], "rows": [["votes"]]},
    "nested": {"columns": ["JSD"], "rows": [[[0.1, 0.2]]]},
}


@pytest.fixture
def results(tmp_path):
    folder = tmp_path / "docs" / "results"
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps({"tables": TABLES}))
    return folder


def region(request, body=""):
    return f"<!-- table: {request} -->\n{body}<!-- end table -->\n"


def test_the_docs_are_up_to_date():
    assert [page.name for page in stale_pages(ROOT)] == [], "Run python benchmarks/tables.py."


def test_only_the_marked_regions_change(results):
    page = "Before\n{}Between\n{}After\n"
    ours = (
        "\n| Model | JSD | Change | Rows |\n|---|---|---|---|\n"
        "| a\\|b | 0.2500 [0.200, 0.300] |  | 1,514 |\n"
        "| votes | 0.1235 | -0.020 [-0.050, +0.010] | 3 |\n\n"
    )
    joined = "run/ours + run/theirs | Paper | Rows"
    beside = "\n| Paper | Rows |\n|---|---|\n|  | 1,514 |\n| 0.5000 | 3 |\n\n"
    filled = fill(page.format(region("run/ours", "old\n"), region(joined)), results)
    assert filled == page.format(region("run/ours", ours), region(joined, beside))


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (region("walk/ours"), "no walk.json"),
        (region("run/mine"), "It has: 'ours', 'theirs'"),
        (region("run/ours | KL"), "not exactly one column KL"),
        (region("run/ours + run/ours | JSD"), "not exactly one column JSD"),
        (region("run/ours + run/unrelated"), "some match"),
        (region("run/ragged"), "needs 2 cells"),
        (region("run/nested"), "is not a cell"),
        ("<!-- table: run/ours -->\nProse that must survive.\n" + region("run/ours"), "needs an `<!-- end table"),
    ],
)
def test_mistakes_are_named(results, page, message):
    with pytest.raises(TableError, match=message):
        fill(page, results)


def test_check_fails_until_the_page_is_written(results, tmp_path):
    page = tmp_path / "README.md"
    page.write_text(region("run/theirs"))
    assert main(["--check"], tmp_path) == 1
    assert page.read_text() == region("run/theirs")
    assert main([], tmp_path) == 0
    assert "| votes | 0.5000 |" in page.read_text()
    assert main(["--check"], tmp_path) == 0
