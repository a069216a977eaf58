from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_ind, ttest_rel

from harness.evaluation.statistics import difference, rate, two_seeds
from tests.simulation import WORLDS, World, gate, scores_of

GRID = np.array([[[1, 1, 0, 1], [0, 0, 0, 1], [0, 1, 0, 1]]])


def test_mean_and_deviation_are_over_passes():
    expected = (50, np.std([100 / 3, 200 / 3, 0, 100], ddof=1))
    assert rate(scores_of(GRID))[:2] == pytest.approx(expected)


@pytest.mark.parametrize("size", [0, 3])
def test_with_one_seed_it_is_the_paired_t_interval_over_units(size):
    ((before, after),) = World(tasks=168, scenario_size=size).pairs(1, drop=5)
    first, second = (100 * s.success.reshape(-1, 4 * (size or 1)).mean(1) for s in (before, after))
    expected = (second.mean() - first.mean(), *ttest_rel(second, first).confidence_interval())
    assert difference(before, after) == pytest.approx((*expected, False))
    corrected = ttest_rel(second, first).confidence_interval(1 - 0.05 / 6)
    assert difference(before, after, family=6)[1:3] == pytest.approx(corrected)


def test_where_only_seeds_vary_it_is_welchs_interval():
    """Each seed wins the same share of every task."""
    wins = [np.array([40, 47, 44]), np.array([50, 61, 58, 66])]
    sides = [np.tile(np.arange(100) < side[:, None, None], (1, 9000, 1)) for side in wins]
    expected = ttest_ind(wins[1], wins[0], equal_var=False).confidence_interval()
    change = difference(*map(scores_of, sides))
    assert change[1:3] == pytest.approx(expected, abs=1e-3) and change.covers_seeds


def test_the_bases_seeds_say_nothing_of_another_methods():
    ((base, trained),) = World(seeds=(5, 1)).pairs(1)
    assert difference(base, trained).covers_seeds
    assert not difference(replace(base, method="base"), trained).covers_seeds
    assert difference(replace(trained, method="base"), base).covers_seeds


def test_two_seeds_give_the_interval_over_tasks_and_are_shown():
    ((base, trained),) = World(seeds=(1, 2), seed_spread=0.5).pairs(1, drop=-30)
    change = difference(replace(base, method="base"), trained)
    assert not change.covers_seeds and change.ci_high - change.ci_low < 14
    assert rate(trained).ci_high - rate(trained).ci_low < 14
    first, second = 100 * trained.success.mean(axis=(1, 2))
    assert two_seeds([base, trained]) == f"The seeds of m scored {first:.1f} and {second:.1f}."


def test_seeds_that_happen_to_agree_do_not_narrow_an_interval():
    seeds = np.array([[1, 0, 1, 0, 1, 0], [0, 1, 0, 1, 1, 0], [0, 0, 1, 1, 1, 0]])[..., None]
    assert rate(scores_of(seeds))[2:] == pytest.approx(rate(scores_of(seeds.T))[2:])


def test_scenarios_of_unequal_size_keep_the_mean_over_tasks():
    before, after = (scores_of(grid, scenario_size=2) for grid in (GRID, np.ones((1, 3, 4))))
    assert difference(before, after).difference == pytest.approx(50)


def test_agreement_is_not_certainty():
    never = rate(scores_of(np.zeros((1, 134, 4))))
    assert never.ci_low == 0
    assert never.ci_high == pytest.approx(100 * binomtest(0, 134).proportion_ci().high)
    two_tasks = gate(scores_of([[[1, 0, 0, 0]] * 2]), scores_of(np.zeros((1, 2, 4))))
    assert two_tasks.change.ci_low < -25 and not two_tasks.regression
    assert not gate(scores_of([[[1]], [[1]]]), scores_of([[[0]], [[0]]])).regression


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples(k):
    choices = [GRID[:, :, chosen].max(axis=2).mean() for chosen in combinations(range(4), k)]
    assert rate(scores_of(GRID).pass_at(k)).mean == pytest.approx(100 * np.mean(choices))


@pytest.mark.parametrize("name", [name for name in WORLDS if "a little" not in name])
def test_intervals_cover_95_percent(name):
    assert all(
        93 <= coverage <= (98 if "against 2" in name else 97)
        for coverage in WORLDS[name].coverage(10_000 if "a lot" in name else 2000)
    )


def test_an_interval_near_zero_still_covers():
    world = World(level=-5.5)
    rates = [rate(before) for before, _ in world.pairs(2000)]
    assert 0.93 <= np.mean([r.ci_low <= world.truth() <= r.ci_high for r in rates]) <= 0.97


def test_the_gate_is_quiet_without_a_drop_and_catches_8_points():
    assert World().alarms(6000) <= 5 and World().alarms(2000, drop=8) >= 90


@pytest.mark.parametrize("name", ["one seed each", "5 against 1 seeds that differ a little"])
def test_the_detectable_drop_is_caught_nine_times_in_ten(name):
    stated = np.mean([gate(*pair).detectable_drop for pair in WORLDS[name].pairs(200)])
    assert 87 <= WORLDS[name].alarms(1000, drop=stated) <= 95
