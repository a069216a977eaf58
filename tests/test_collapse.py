import asyncio
import json
from itertools import product
from math import log, prod
from statistics import fmean

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from harness import HarnessError
from harness.core.run_folder import RunFolder
from harness.evaluation.collapse import forecast
from harness.evaluation.collapse_check import (
    StoredGroup,
    check_collapse,
    check_groups,
    estimate_collapse,
)
from harness.evaluation.collapse_intervals import paired_change, share
from methods.actguide.guidance import Ladder
from methods.zero_rl import outcome
from tests.helpers import assert_refused, harness, one_step, succeeded

TASKS = [(0.02, (0.7, 0.2, 0.1)), (0.3, (0.2, 0.3, 0.5)), (0.9, (0.5, 0.4, 0.1))]
"""Each one's p and q."""


def rollouts(rng, p, q, shape):
    success = rng.random(shape) < p
    partial = rng.choice(len(q), shape, p=q) / max(len(q) - 1, 1)
    return success, np.where(success, 1.0, partial)


def simulated(rng, count, tasks=TASKS, size=8):
    drawn = (rollouts(rng, *tasks[n], size) for n in rng.integers(len(tasks), size=count))
    return [StoredGroup(success.tolist(), rewards.tolist()) for success, rewards in drawn]


def covers(interval, truth):
    return interval.low - 1e-12 <= truth <= interval.high + 1e-12


def test_the_published_figures():
    small, large = (
        json.loads(succeeded(harness("collapse", "--p", 0.01, "--group-size", size, "--json")))
        for size in (16, 64)
    )
    assert (round(small["binary"], 2), round(large["binary"], 2)) == (0.85, 0.53)
    assert small["group_size_needed"] == 299


@pytest.mark.parametrize(("p", "q"), [*TASKS, (0.2, (1.0,))])
def test_the_formulas_agree_with_monte_carlo(p, q):
    success, rewards = rollouts(np.random.default_rng(0), p, q, (100_000, 3))
    alike, failed = np.ptp(rewards, axis=1) == 0, ~success.any(axis=1)
    result = forecast(p, 3, q)
    for formula, collapsed in [
        (result.binary, success.all(axis=1) | failed),
        (result.subtask, alike),
        (result.subtask_given_all_fail, alike[failed]),
    ]:
        assert formula == pytest.approx(collapsed.mean(), abs=2 / len(collapsed) ** 0.5)


def test_subtask_rewards_can_collapse_more_often():
    options = ["--p", 0.5, "--group-size", 8, "--subtasks", "0.1,0.1,0.8"]
    shown = succeeded(harness("collapse", *options))
    assert "0.007812" in shown and "0.4305" in shown
    check = check_groups(simulated(np.random.default_rng(0), 200, [(0.5, (0.1, 0.1, 0.8))]))
    assert check.subtask_effects[0].verdict == "higher"


def test_the_group_size_needed_is_the_least():
    for p, target in np.random.default_rng(0).uniform(0.001, 0.999, (30, 2)):
        size = forecast(p, 2, target=target).group_size_needed
        assert p**size + (1 - p) ** size < target <= p ** (size - 1) + (1 - p) ** (size - 1)
    assert forecast(1e-30, 2).group_size_needed == pytest.approx(log(20) * 1e30)
    assert forecast(0, 2).group_size_needed is forecast(1, 2).group_size_needed is None
    assert forecast(0, 2, (0.5, 0.5)).subtask_group_size_needed == 6


def test_the_estimator_is_exactly_unbiased():
    chances = (0.6, 0.3, 0.1)
    expected = sum(
        prod(chances[level] for level in rewards) * estimate_collapse(rewards, 3)
        for rewards in product(range(3), repeat=5)
    )
    assert expected == pytest.approx(sum(chance**3 for chance in chances))


@pytest.mark.parametrize(("count", "size"), [(5, 4), (40, 4), (40, 2)])
def test_the_run_check_is_unbiased_and_its_intervals_cover(count, size):
    rng = np.random.default_rng(0)
    checks = [check_groups(simulated(rng, count), size) for _ in range(300)]
    halves, wholes = ([forecast(p, n, q) for p, q in TASKS] for n in (size, 8))
    kept = [(1 - p) ** size * binom.sf(size - 1, 8 - size, 1 - p) for p, _ in TASKS]
    truths = {
        ("binary", False): fmean(f.binary for f in halves),
        ("subtask", False): fmean(f.subtask for f in halves),
        ("subtask", True): fmean([f.subtask_given_all_fail for f in halves], kept),
    }
    for case, truth in truths.items():
        rows = [row for check in checks for row in check.predictions if row[:2] == case]
        weights = [row.groups for row in rows]
        for estimates in ([row.predicted for row in rows], [row.observed for row in rows]):
            mean = fmean([estimate.value for estimate in estimates], weights)
            assert mean == pytest.approx(truth, abs=2 / sum(weights) ** 0.5)
            assert fmean(covers(estimate, truth) for estimate in estimates) >= 0.94
        assert fmean(row.agrees for row in rows) >= 0.94
    effect = fmean(f.subtask - f.binary for f in wholes)
    assert fmean(covers(check.subtask_effects[0].difference, effect) for check in checks) >= 0.94


@pytest.mark.parametrize("count", [1, 3, 10, 30])
def test_the_paired_interval_covers_whatever_the_true_shares(count):
    outcomes = [(a, b, count - a - b) for a in range(count + 1) for b in range(count + 1 - a)]
    intervals = [
        paired_change([0] * a + [1] * b + [0] * same, [1] * a + [0] * (b + same))
        for a, b, same in outcomes
    ]
    for rise, fall in product((0, 0.01, 0.1, 0.3, 0.5), repeat=2):
        chances = multinomial.pmf(outcomes, count, (rise, fall, 1 - rise - fall))
        assert chances @ [covers(interval, rise - fall) for interval in intervals] >= 0.95


def test_a_count_of_0_is_not_certainty():
    assert share([0] * 10) == pytest.approx((0, 0, 0.3085), abs=1e-4)
    assert paired_change([1] * 10, [1] * 10) == pytest.approx((0, -0.3085, 0.3085), abs=1e-4)


def test_the_prediction_comes_from_other_rollouts():
    row = check_groups([StoredGroup([0, 0, 0, 1], None)] * 20).predictions[0]
    assert (row.predicted.value, row.observed.value, row.agrees) == (0, 1, False)


def test_subtask_rewards_lower_collapse_on_hard_tasks():
    check = check_groups(simulated(np.random.default_rng(0), 60, TASKS[:1]))
    assert [effect.verdict for effect in check.subtask_effects] == ["lower", "lower"]


def test_runs_are_pooled_and_small_groups_left_out(tmp_path):
    folders = [RunFolder(tmp_path / name) for name in "abc"]
    for folder, sizes in zip(folders, [(8, 8, 2), (16,), (3,)], strict=True):
        records = [{"success": [0] * size, "subtask_reward": None} for size in sizes]
        folder.write_records("solver_groups", "000001", records)
    check = check_collapse(folders)
    assert (check.group_size, check.groups, check.stored_sizes) == (4, 3, [8, 16])
    assert not check.subtask_effects
    assert check_collapse(folders, 8).groups == 1
    assert check_collapse(folders[2:]) is check_collapse([RunFolder(tmp_path)]) is None
    (folders[0].episodes / "solver_groups-000002.jsonl.gz").write_text("not gzip")
    with pytest.raises(HarnessError, match=r"000002.*damaged"):
        check_collapse(folders)


def test_ablations_do_not_distort_the_record():
    table = {"solver_tasks": 8, "group_size": 4, "train_proposer": False}
    settings = {f"explorer_zero.{name}": value for name, value in table.items()}
    full = one_step("explorer_zero", settings)
    ablated = one_step("explorer_zero:binary_reward:shuffled_rewards", settings)
    stored = [record["subtask_reward"] for record in ablated.records["solver_groups"]]
    assert stored == [list(group.rewards) for group in full.updates[0][1]]
    assert any(0 < reward < 1 for rewards in stored for reward in rewards)


def test_guided_rollouts_and_probes_are_not_recorded():
    settings = {"actguide.tasks_per_step": 2, "actguide.group_size": 4, "actguide.max_turns": 2}
    context = one_step("actguide:released", settings)
    assert len(context.asked) > 2
    assert [record["success"] for record in context.records["solver_groups"]] == [[0] * 4] * 2
    assert any(transcript["plan"] for transcript in context.transcripts())
    ladder = Ladder(context.asked[0][1], ("look",), [], outcome)
    asyncio.run(context.sample("solver", [ladder.at(0)], 2))
    assert len(context.records["solver_groups"]) == 2, "a probe at level 0 shows no plan"


def test_a_real_run_through_the_command_line(tmp_path):
    sizes = ["proposer_scenes=1", "solver_tasks=3", "group_size=4", "max_turns=15"]
    settings = [f"--set=explorer_zero.{size}" for size in sizes]
    quick = ["--steps=2", "--eval-tasks=1", "--set=eval.curve_points=0", "--set=eval.samples=1"]
    succeeded(harness("run", "--method=explorer_zero", *quick, *settings, "--out", tmp_path))
    result = json.loads(succeeded(harness("collapse", tmp_path, "--json")))
    assert (result["group_size"], result["groups"]) == (2, 3), "the proposer's step is left out"
    assert result["binary"] == result["predictions"][0]["predicted"]["value"]
    trained = RunFolder(tmp_path).read_metrics()[-1]["collapsed_groups/solver"]
    assert result["observed"][1]["collapsed"]["value"] == pytest.approx(trained)
    assert "Subtask minus binary" in succeeded(harness("collapse", tmp_path))
    assert_refused(harness("collapse", tmp_path, "--group-size", 3), "from 2 to 2")
    for path in tmp_path.glob("episodes/solver_groups-*"):
        path.unlink()
    assert_refused(harness("collapse", tmp_path), "no group")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--p 0.1", "--group-size"),
        ("run --p 0.1", "without --p"),
        ("nowhere", "not a run folder"),
        ("--p nan --group-size 4", "probability"),
        ("--p 0.1 --group-size 0", "group size"),
        ("--p 0.1 --group-size 4 --target 0", "target"),
        ("--p 0.1 --group-size 4 --subtasks 0.5,0.4", "sum to 1"),
        ("--p 0.1 --group-size 4 --subtasks half", "numbers"),
    ],
)
def test_bad_input(arguments, cause, tmp_path):
    assert_refused(harness("collapse", *arguments.split(), cwd=tmp_path), cause)
