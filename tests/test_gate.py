import json
import subprocess
import sys

import numpy as np
import pytest

import harness as api
from harness import HarnessError
from harness.evaluation.results import read_results
from tests.helpers import assert_refused, harness, succeeded
from tests.simulation import World, gate, scores_of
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
    score_file(paths[1], {"a": after["a"]})
    assert_refused(harness("compare", *paths), "The candidate lacks b", "--method")
    assert api.compare(*paths, methods=["a"]).verdict == "pass"


def at(*chances, draw=0):
    return np.concatenate([grid(chance, draw=draw + n) for n, chance in enumerate(chances)])


@pytest.mark.parametrize(
    ("baseline", "candidate", "code", "words"),
    [
        ([0.6] * 5, [0, 0.2], 1, "Regression"),
        ([0.6] * 5, [0, 0, 0.67], 1, "Regression"),
        ([0.6] * 5, [0.6], 0, "No regression"),
        ([0.5, 0.7], [0], 3, "seeds to show this drop; it has 2"),
        ([0.6], [0.42, 0.42], 3, "The baseline has one seed"),
        ([0.6], [0, 0.1], 1, "Regression"),
    ],
)
def test_a_collapse_never_passes(tmp_path, baseline, candidate, code, words):
    before = score_file(tmp_path / "a.csv", {"m": at(*baseline)})
    after = score_file(tmp_path / "b.csv", {"m": at(*candidate, draw=50)})
    result = harness("compare", before, after, "--out", tmp_path)
    assert result.returncode == code and words in result.stdout
    verdict = json.loads((tmp_path / "compare.json").read_text())["verdict"]
    assert (code == 3) == ("inconclusive" in result.stdout) == (verdict == "inconclusive")


def test_lowering_a_candidate_never_softens_the_verdict():
    rng, order, seen = np.random.default_rng(0), ["pass", "inconclusive", "regression"], set()
    for _ in range(150):
        tasks, size = int(rng.choice([2, 7, 20, 61])), int(rng.choice([0, 3]))
        seeds, spread = tuple(rng.integers(1, 5, 2)), rng.choice([0, 0.3, 1.5])
        ease = rng.normal(size=(tasks, 1))
        before, after = (
            rng.logistic(size=(n, tasks, rng.choice([1, 4])))
            < ease + spread * rng.normal(size=(n, 1, 1))
            for n in seeds
        )
        ranks = []
        for _ in range(25):
            found = gate(*(scores_of(side, scenario_size=size) for side in (before, after)))
            assert found.verdict != "pass" or found.change.difference >= -20 - 1e-6
            ranks.append(order.index(found.verdict))
            # One seed, one task, or a few episodes anywhere.
            part = [(rng.integers(seeds[1]),), (slice(None), rng.integers(tasks)), ()][
                rng.integers(3)
            ]
            after[part] &= rng.random(after[part].shape) > (rng.random() if part else 0.05)
        assert ranks == sorted(ranks)
        seen |= set(ranks)
    assert seen == {0, 1, 2}


@pytest.mark.parametrize("seeds", [(1, 3), (2, 1), (2, 5), (3, 3), (5, 1), (5, 2)])
def test_false_alarms_stay_within_5_percent_with_unequal_seeds(seeds):
    assert World(seeds, seed_spread=0.8, seed_by_task=0.5).alarms(2500) <= 5


@pytest.mark.parametrize("name", ["compare.md", "compare.json"])
def test_only_an_earlier_verdict_is_overwritten(tmp_path, good, name):
    for _ in range(2):
        succeeded(harness("compare", good, good, "--out", tmp_path / "own"))
    (tmp_path / name).write_text("## My notes\n")
    assert_refused(harness("compare", good, good, "--out", tmp_path), name)
    assert [path.read_text() for path in tmp_path.glob("compare.*")] == ["## My notes\n"]


def test_two_methods_other_settings_are_named_in_the_gate_and_the_report(tmp_path):
    def stage(name, **settings):
        return {"method": name, "label": name, "share": 1, "settings": settings}

    plain = [stage("zero_rl", group_size=16, tasks_per_step=4)]
    chain = [stage("sft", batch=2), stage("own", group_size=8, solver_tasks=4, cost=1)]
    first = run_folder(tmp_path / "runs/a", "zero_rl", 0.5, steps=200, stages=plain)
    second = run_folder(tmp_path / "runs/b", "own", 0.5, steps=350, stages=chain)
    changed = api.compare(first, second).worst.changed_settings
    assert changed == {"steps": (200, 350), "group_size": (16, 8)}
    report = api.report(tmp_path / "runs", out=tmp_path / "report", compact=True).read_text()
    assert "also differ in group_size (8 against 16), steps (350 against 200)" in report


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
