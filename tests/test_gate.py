import json
import subprocess
import sys

import pytest

import harness as api
from harness import HarnessError
from harness.evaluation.results import read_results
from tests.helpers import assert_refused, harness, succeeded
from tests.stored import grid, run_folder, score_file


@pytest.fixture
def good(tmp_path):
    return score_file(tmp_path / "good.csv", {"m": grid(0.6)})


def test_exit_codes_summary_and_json(tmp_path, good):
    dropped = grid(0.6)
    dropped[:, :20] = 0
    bad = score_file(tmp_path / "bad.csv", {"<b>|m": dropped})
    worse = harness("compare", good, bad, "--json", "--out", tmp_path / "gate")
    verdict = json.loads(worse.stdout)
    assert worse.returncode == 1 and verdict["regression"] is True
    assert verdict["difference"] == pytest.approx(100 * (dropped.mean() - grid(0.6).mean()))
    assert verdict["ci_low"] < verdict["difference"] < verdict["ci_high"] < 0
    assert verdict["moved_most"][0]["baseline"] == 100 and len(verdict["moved_most"]) == 10
    assert all(int(task["task_id"][4:]) < 20 for task in verdict["moved_most"])
    assert json.loads((tmp_path / "gate/compare.json").read_text()) == verdict
    summary = (tmp_path / "gate/compare.md").read_text()
    assert (
        summary.startswith(r"## Regression: \<b\>\|m against m") and "evaluation noise" in summary
    )
    assert "No regression" in succeeded(harness("compare", bad, good))
    assert "None of the tasks moved" in succeeded(harness("compare", good, good))
    assert_refused(harness("compare", good, tmp_path / "absent"), "absent")


def test_results_need_no_torch(good):
    code = "import harness, sys; harness.compare(*sys.argv[1:]); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code, good, good]).returncode == 0


@pytest.mark.parametrize(
    ("options", "tasks", "message"),
    [
        ({"split": "valid_unseen"}, 60, "split is 'valid_seen' against 'valid_unseen'"),
        ({"env": "alfworld_lite"}, 60, "env is 'alfworld' against 'alfworld_lite'"),
        ({"protocol": "turns=30 reply=48"}, 60, "protocol has 'turns=50' against 'turns=30'"),
        ({}, 58, "2 tasks are on one side only, such as task58"),
    ],
)
def test_what_is_not_comparable_is_refused_by_name(tmp_path, options, tasks, message):
    before = score_file(tmp_path / "a.csv", {"m": grid(0.5)}, protocol="turns=50 reply=48")
    after = score_file(tmp_path / "b.csv", {"m": grid(0.5)[:, :tasks]}, **options)
    with pytest.raises(HarnessError, match=message):
        api.compare(before, after)


def test_methods_are_matched_by_name_under_one_limit(tmp_path):
    before = {name: grid(0.6, 5, draw) for draw, name in enumerate("abcd")}
    after = {name: grid(0.3 if name == "c" else 0.6, 1, 9) for name in "dcba"}
    paths = score_file(tmp_path / "a.csv", before), score_file(tmp_path / "b.csv", after)
    together, alone = api.compare(*paths), api.compare(*paths, methods=["c"])
    assert [check.regression for check in together.checks] == [False, True, False, False]
    assert together.regression and together.difference == alone.difference
    shared = api.compare(*paths, methods=["c"], false_alarms=0.05 / 4)
    assert alone.worst.alarm_drop < together.worst.alarm_drop == shared.worst.alarm_drop
    assert together.worst.change.covers_seeds

    del after["c"]
    with pytest.raises(HarnessError, match="The candidate lacks c on alfworld"):
        api.compare(paths[0], score_file(paths[1], after))


def test_a_folder_of_runs_gives_seeds_and_names_other_settings(tmp_path):
    for seed in (0, 1, 10):
        run_folder(tmp_path / f"slow{seed}", "m", 0.5, seed, learner={"kl": 0})
    run_folder(tmp_path / "other", "m", 0.5, 2, learner={"kl": 1})
    run_folder(tmp_path / "short", "m", 0.5, protocol="turns=9")
    foreign = score_file(tmp_path / "x.csv", {"theirs": grid(0.5)}, protocol="turns=50")
    first, second = read_results([tmp_path, tmp_path / "slow0", foreign]).boards
    assert {name: list(entry.scores.seeds) for name, entry in first.entries.items()} == {
        "base": ["0", "1", "2", "10"],
        "m (learner.kl=0)": ["0", "1", "10"],
        "m (learner.kl=1)": ["2"],
        "theirs": ["0"],
    }
    assert first.entries["m (learner.kl=0)"].scores.success[2].sum() == grid(0.5, draw=10).sum()
    assert second.protocol == "turns=9"
    changed = api.compare(tmp_path / "slow0", tmp_path / "other").worst.changed_settings
    assert changed == {"learner.kl": (0, 1)}


def test_an_unfinished_or_contradictory_run_is_never_passed_over(tmp_path, good):
    run_folder(tmp_path / "runs/a", "m", 0.5)
    run_folder(tmp_path / "runs/b", "m", 0.9)
    with pytest.raises(HarnessError, match="two different results for seed 0"):
        api.compare(good, tmp_path / "runs")
    (tmp_path / "runs/b/scores.csv").unlink()
    with pytest.raises(HarnessError, match="b has not finished"):
        api.compare(good, tmp_path / "runs")
