"""Each of Explorer-Zero's ablations beside the full method, from the same seed."""

from dataclasses import replace
from functools import cache

import pytest

from harness import FINISH, SUB_FINISH
from harness.experiment.config import resolve
from tests.helpers import EVERY_METHOD, one_step, tokens_of

BATCH = {"proposer_scenes": 2, "solver_tasks": 8, "group_size": 4, "max_turns": 20}
PROPOSING, SOLVING = 0, 1


@cache
def step(method, role):
    return one_step(method, {method.partition(":")[0]: BATCH}, step=role, of=2)


def outcome(method, role):
    """All that was sampled, whose adapter was updated, and with which rewards."""
    context = step(method, role)
    ((adapter, groups, _),) = context.updates
    return tokens_of(e for _, e in context.sampled), adapter, [list(g.rewards) for g in groups]


@pytest.mark.parametrize("name", [m for m in EVERY_METHOD if ":" in m and "released" not in m])
def test_an_ablation_differs_in_one_setting(name):
    ours, theirs = (resolve({"method": m}) for m in (name, name.partition(":")[0]))
    first, second = (config.stages[0].settings for config in (ours, theirs))
    assert sum(first[key] != second[key] for key in second) == 1
    names = {"method", "stages"}
    assert ours.model_dump(exclude=names) == theirs.model_dump(exclude=names)


def test_binary_reward_changes_only_what_a_failed_solver_earns():
    name = "explorer_zero:binary_reward"
    assert outcome(name, PROPOSING) == outcome("explorer_zero", PROPOSING)
    (*ours, rewards), (*theirs, full) = outcome(name, SOLVING), outcome("explorer_zero", SOLVING)
    ((_, groups, _),) = step(name, SOLVING).updates
    assert ours == theirs and rewards != full
    assert rewards == [[episode.success for episode in group.episodes] for group in groups]


def test_capped_changes_only_the_proposers_bonuses():
    name = "explorer_zero:capped"
    assert outcome(name, SOLVING) == outcome("explorer_zero", SOLVING)
    assert outcome(name, PROPOSING)[:2] == outcome("explorer_zero", PROPOSING)[:2]
    ours, theirs = (step(method, PROPOSING).metrics for method in (name, "explorer_zero"))
    assert ours["proposer_reward/difficulty"] == theirs["proposer_reward/difficulty"]
    assert ours["proposer_reward/action_types"] < theirs["proposer_reward/action_types"]


@pytest.mark.parametrize("role", [PROPOSING, SOLVING])
def test_shuffled_rewards_changes_only_who_in_a_group_gets_which(role):
    *ours, rewards = outcome("explorer_zero:shuffled_rewards", role)
    *theirs, full = outcome("explorer_zero", role)
    assert ours == theirs and rewards != full
    assert list(map(sorted, rewards)) == list(map(sorted, full))


def test_frozen_proposer_makes_every_step_the_solvers():
    name = "explorer_zero:frozen_proposer"
    assert outcome(name, PROPOSING) == outcome(name, SOLVING) == outcome("explorer_zero", SOLVING)


@pytest.mark.parametrize(("variant", "turns"), [("no_subtasks", 20), ("one_shot", 1)])
def test_simpler_proposers_change_only_how_a_task_is_made(variant, turns, lite):
    context, full = step(f"explorer_zero:{variant}", SOLVING), step("explorer_zero", SOLVING)
    system = lite.prompts.one_shot if variant == "one_shot" else lite.prompts.proposer
    for (_, ours, _), (_, theirs, _) in zip(context.asked[:16], full.asked, strict=False):
        assert (theirs.tools, ours.task) == ((SUB_FINISH, FINISH), theirs.task)
        assert (ours.tools, ours.system, ours.max_turns) == ((FINISH,), system, turns)
    ((_, groups, _),) = context.updates
    assert len(groups) == 8 and not any(p["subtasks"] for p in context.records["proposals"])
    assert all(g.rewards == [episode.success for episode in g.episodes] for g in groups)
    posed, posed_in_full = (c.asked[-1][1] for c in (context, full))
    assert "ends with" not in posed.goal.lower()
    assert posed == replace(posed_in_full, task=posed.task, goal=posed.goal, until=posed.until)


def test_explorer_guide_adds_only_the_proposers_actions_where_every_try_fails():
    assert outcome("explorer_guide", PROPOSING) == outcome("explorer_zero", PROPOSING)
    context = step("explorer_guide", SOLVING)
    ((_, groups, _),), ((_, plain, _),) = context.updates, step("explorer_zero", SOLVING).updates
    assert any(len(group.episodes) == 8 for group in groups)
    for ours, theirs in zip(groups, plain, strict=True):
        assert (tokens_of(ours.episodes[:4]), ours.rewards[:4]) == (
            tokens_of(theirs.episodes),
            theirs.rewards,
        )
        assert len(ours.episodes) == 4 or not any(episode.success for episode in theirs.episodes)
    played = {e.task: [t.reply for t in e.turns] for role, e in context.sampled if role != "solver"}
    for _, brief, _ in context.asked:
        remaining = iter(played[brief.task])
        assert all(action in remaining for action in brief.plan)
