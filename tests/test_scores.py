import json

import numpy as np
import pytest
from scipy.stats import ttest_rel

from harness import Episode, HarnessError, StopReason, Task
from harness.evaluation.protocol import subset
from harness.evaluation.scores import read_scores, write_scores
from harness.evaluation.statistics import (
    paired_difference,
    scenario_rate,
    score_shares,
    success_rate,
)
from tests.helpers import assert_refused, harness

GRID = np.array([[1, 1, 0, 1], [0, 0, 0, 1], [0, 1, 0, 1]])


def as_csv(grid):
    rows = [f"m,alfworld,valid_seen,0,task{t},{s},{won}" for (t, s), won in np.ndenumerate(grid)]
    return "\n".join(["method,env,split,seed,task_id,sample,success", *rows]) + "\n"


def saved(folder, text, name="scores.csv"):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


def test_mean_and_deviation_are_over_passes(tmp_path):
    rate = success_rate(read_scores(saved(tmp_path, as_csv(GRID))).success)
    assert rate == pytest.approx((50, np.std([100 / 3, 200 / 3, 0, 100], ddof=1)))


def test_the_interval_is_the_paired_t_interval(tmp_path):
    rng = np.random.default_rng(0)
    difficulty = rng.random((134, 1))
    first, second = ((rng.random((134, 4)) < difficulty + d).astype(int) for d in (0, 0.1))
    result = paired_difference(*(read_scores(saved(tmp_path, as_csv(g))) for g in (first, second)))
    expected = ttest_rel(100 * second.mean(1), 100 * first.mean(1)).confidence_interval()
    assert result == pytest.approx((100 * (second.mean() - first.mean()), *expected))


def test_two_tasks_that_agree_are_not_a_certain_regression(tmp_path):
    grids = ([[1, 0, 0, 0]] * 2, [[0, 0, 0, 0]] * 2)
    result = paired_difference(*(read_scores(saved(tmp_path, as_csv(g))) for g in grids))
    assert result.difference == -25 and result.ci_low < -25 and not result.regression


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "My results,,\n\n" + text.replace("\n", "\n,,,\n"),
        lambda text: text.replace("task_id", "Task ID").replace("success", "SUCCESS"),
        lambda text: text.replace(",1\n", ",TRUE\n").replace(",0\n", ",0.0\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, resave):
    assert (read_scores(saved(tmp_path, resave(as_csv(GRID)))).success[0] == GRID).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("m,alfworld,valid_seen,0,task1,2,0\n", "", "lacks seed 0, task task1, sample 2"),
        ("task1,2,0", "task1,1,0", "line 8: a second row"),
        ("task1,2,0", "task1,2,0.5", "line 8: success is '0.5'"),
        ("task1,2,0", "task1,2,", "line 8: no value for success"),
        ("valid_seen,0,task2,3", "train,0,task2,3", "line 13: split is 'train'"),
        ("sample,", "try,", "lacks these columns: sample"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(HarnessError, match=message):
        read_scores(saved(tmp_path, as_csv(GRID).replace(old, new)))


def test_compare_exit_codes(tmp_path):
    good = saved(tmp_path, as_csv(np.tile(GRID, (9, 1))), "good.csv")
    bad = saved(tmp_path, as_csv(np.zeros((27, 4), int)), "bad.csv")
    worse = harness("compare", good, bad, "--json")
    assert (worse.returncode, json.loads(worse.stdout)["difference"]) == (1, -50)
    assert json.loads(worse.stdout)["regression"] is True
    assert (
        harness("compare", bad, good).returncode == harness("compare", good, good).returncode == 0
    )
    assert_refused(harness("compare", good, saved(tmp_path, as_csv(GRID))), "one side only")
    other = saved(tmp_path, good.read_text().replace("valid_seen", "valid_unseen"))
    assert_refused(harness("compare", good, other), "split")
    assert_refused(harness("compare", good, tmp_path / "absent"), "absent")


def test_scenarios_count_within_a_pass_and_a_failures_score_as_zero(tmp_path):
    """Every task of `b` is won in some pass, but never both in the same one."""
    outcomes = {"a_1": [100, 100], "a_2": [100, -100], "b_1": [100, 40], "b_2": [20, 100]}
    episodes = [
        Episode(Task(name, "test", "", scenario=name[0]), "", stop=stop, score=score)
        for name, scores in outcomes.items()
        for score in scores
        for stop in [StopReason.SUCCESS if score == 100 else StopReason.ENVIRONMENT]
    ]
    labels = {"method": "m", "env": "e", "split": "test", "seed": 0}
    write_scores(tmp_path / "scores.csv", labels, episodes, 2)
    scores = read_scores(tmp_path / "scores.csv")
    assert (success_rate(scores.success).mean, scenario_rate(scores).mean) == (62.5, 25)
    assert success_rate(score_shares(scores)).mean == pytest.approx(560 / 8)
    tasks = [episode.task for episode in episodes[::2]]
    assert [len(subset(tasks, size)) for size in (1, 2, 3)] == [2, 2, 4]
