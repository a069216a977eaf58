import asyncio
from math import ceil, log2
from random import Random
from statistics import fmean, variance

import pytest

import harness
from harness import Brief, Episode, HarnessError, StopReason, Task
from harness.envs.alfworld.lite import AlfWorldLite
from methods.actguide.guidance import Guidance, GuidanceSettings, Ladder
from methods.actguide.method import ActGuide, add_noise
from methods.zero_rl import outcome
from tests.helpers import one_step, tokens_of


class Barriers:
    """A context whose agent wins every other try once it is shown enough of a task's plan."""

    def __init__(self):
        self.levels_tried = []

    def rollouts(self, brief, count):
        passes = len(brief.plan) >= int(brief.task.id)
        stops = [StopReason.SUCCESS if passes else StopReason.TURN_LIMIT, StopReason.TURN_LIMIT]
        return [Episode(brief.task, "", [len(brief.plan)], stop=stops[n % 2]) for n in range(count)]

    async def sample(self, adapter, briefs, count):
        self.levels_tried += [(len(brief.plan), count) for brief in briefs]
        return [self.rollouts(brief, count) for brief in briefs]

    def update(self, adapter, groups, dual_clip):
        self.dual_clip = dual_clip


def guide(cases, variant=None, reward=outcome, **settings):
    """Each case is the length of a plan, and how much of it the agent needs."""
    context, ladders = Barriers(), []
    for length, needed in cases:
        brief = Brief(Task(str(needed), "train", ""))
        ladders.append(Ladder(brief, ("go",) * length, context.rollouts(brief, 8), reward))
    settings |= ActGuide.variants[variant].settings if variant else {}
    groups = asyncio.run(Guidance(GuidanceSettings(**settings), context).train(ladders))
    return context, ladders, groups


def test_the_least_level_is_the_one_that_a_scan_finds():
    cases = [(length, needed) for length in range(20) for needed in range(1, length + 3)]
    _, ladders, groups = guide(cases)
    for (length, needed), ladder, group in zip(cases, ladders, groups, strict=True):
        assert ladder.level == next((k for k in range(1, length + 1) if k >= needed), None)
        assert ladder.searched <= 8 * ceil(log2(length + 1))
        kept = [[0]] * 8 + [[ladder.level]] * 8 * bool(ladder.level)
        assert [episode.prompt for episode in group.episodes] == kept


def test_a_search_by_hand():
    context, _, (group,) = guide([(12, 5)])
    assert context.levels_tried == [(6, 8), (3, 8), (4, 8), (5, 8)]
    assert group.rewards == [0] * 8 + [1, 0] * 4
    assert [episode.training_prompt for episode in group.episodes] == [None] * 8 + [[0]] * 8


@pytest.mark.parametrize(
    ("variant", "needed", "tried", "prompts", "dual_clip"),
    [
        (None, 0, [], [0] * 8, None),
        ("always_on", 0, [(6, 8), (3, 8), (1, 8)], [0] * 8 + [1] * 8, None),
        ("fixed_ratio", 0, [], [0] * 8, None),
        ("fixed_ratio", 2, [(6, 8)], [0] * 8 + [6] * 8, None),
        ("fixed_ratio", 7, [(6, 8)], [0] * 8, None),
        ("released", 0, [], [0] * 8, 3),
        ("released", 1, [(6, 2), (2, 2), (0, 2), (1, 2), (1, 8)], [1] * 8, 3),
        ("released", 13, [(6, 2), (9, 2), (11, 2), (12, 2)], [0] * 8, 3),
    ],
)
def test_each_variants_search_by_hand(variant, needed, tried, prompts, dual_clip):
    context, _, (group,) = guide([(12, needed)], variant)
    assert (context.levels_tried, context.dual_clip) == (tried, dual_clip)
    assert [episode.prompt[0] for episode in group.episodes] == prompts


def test_the_released_search_stops_after_five_rounds():
    context, (ladder,), _ = guide([(100, 1)], "released")
    assert [level for level, _ in context.levels_tried] == [50, 24, 11, 5, 2, 2]
    assert ladder.level == 2


def test_a_threshold_on_the_reward_replaces_success():
    def partial_credit(episode):
        return episode.prompt[0] / 10

    assert guide([(12, 99)], reward=partial_credit, threshold=0.7)[1][0].level == 7


@pytest.mark.parametrize("rate", [0.1, 0.2])
def test_noise_is_irrelevant_at_its_rate_and_keeps_the_plan(rate):
    plan, rng = list("abcdefghij"), Random(0)
    noisy = [add_noise(plan, list("abcXYZ"), rate, rng) for _ in range(2000)]
    assert all([action for action in actions if action.islower()] == plan for actions in noisy)
    share = fmean(action.isupper() for actions in noisy for action in actions)
    assert share == pytest.approx(rate, abs=0.01)


BATCH = {"tasks_per_step": 10, "group_size": 4, "max_turns": 20}


def step(variant):
    context = one_step(f"actguide{variant}", {"actguide": BATCH})
    ((_, groups, _),) = context.updates
    return context, groups


@pytest.fixture(scope="module")
def full():
    return step("")


def test_guidance_turns_collapsed_groups_into_informative_ones(full, lite):
    context, groups = full
    ((_, plain, _),) = one_step("zero_rl", {"zero_rl": BATCH}).updates
    rescued = 0
    for group, unguided, record in zip(groups, plain, context.records["guidance"], strict=True):
        assert tokens_of(group.episodes[:4]) == tokens_of(unguided.episodes)
        if guided := group.episodes[4:]:
            assert not any(unguided.rewards) and not group.collapsed
            plan = lite.reference_actions(guided[0].task)[: record["level"]]
            assert all(e.opening.endswith(f"incomplete: {'; '.join(plan)}") for e in guided)
            assert all(e.training_prompt == unguided.episodes[0].prompt for e in guided)
            assert record["off_policy_risk"] == variance(e.log_ratio for e in guided) > 0
            rescued += 1
    metrics = context.metrics
    assert rescued >= 3
    assert metrics["guidance/fell_back"] == fmean(not any(group.rewards) for group in plain)
    assert metrics["collapsed_groups/solver"] < metrics["collapsed_groups/unguided"]
    assert len(context.sampled) == sum(len(g.episodes) for g in groups) + metrics["search_rollouts"]


def test_no_mixed_policy_changes_only_the_prompt_trained_under(full):
    for ours, theirs in zip(step(":no_mixed_policy")[1], full[1], strict=True):
        assert (tokens_of(ours.episodes), ours.rewards) == (
            tokens_of(theirs.episodes),
            theirs.rewards,
        )
        assert not any(episode.training_prompt for episode in ours.episodes)


@pytest.mark.parametrize("variant", ["fixed_ratio", "always_on", "noise_20", "released"])
def test_other_variants_change_only_the_guidance(full, lite, variant):
    context, _ = step(f":{variant}")
    assert tokens_of(e for _, e in context.sampled[:40]) == tokens_of(
        e for _, e in full[0].sampled[:40]
    )
    plans = [(b.plan, lite.reference_actions(b.task)) for _, b, _ in context.asked[10:]]
    guided_tasks = [{brief.task for _, brief, _ in c.asked[10:]} for c in (context, full[0])]
    assert all(plan == whole[: len(plan)] for plan, whole in plans) == (variant != "noise_20")
    assert all(len(p) == ceil(len(whole) / 2) for p, whole in plans) == (variant == "fixed_ratio")
    assert (
        len(guided_tasks[0]) == 10 if variant == "always_on" else guided_tasks[0] == guided_tasks[1]
    )


def test_evaluation_cannot_reach_reference_actions(tmp_path):
    events = []

    class Watched(AlfWorldLite):
        async def open(self, task, *, hidden=False):
            events.append(("open", task.split))
            return await super().open(task, hidden=hidden)

        def _reference_actions(self, task):
            events.append(("reference", task.split))
            return (*super()._reference_actions(task), "XYZZY")

    settings = {"actguide": BATCH | {"tasks_per_step": 3, "fixed_ratio": 1}}
    method = "actguide:always_on:fixed_ratio"
    harness.run(method, env=Watched, steps=1, eval_tasks=3, out=tmp_path, settings=settings)
    folder = harness.core.run_folder.RunFolder(tmp_path)
    assert any("XYZZY" in e["opening"] for e in folder.read_records("train", "000001"))
    evaluated = folder.read_records("eval", "final") + folder.read_records("eval", "base")
    assert len(evaluated) == 24 and not any("plan" in e["opening"] for e in evaluated)
    assert {split for kind, split in events if kind == "reference"} == {"train"}
    assert {split for _, split in events} == {"train", "validation", "test"}

    context = one_step("actguide", {"actguide": BATCH | {"tasks_per_step": 1}})
    for task in (Watched().tasks(split)[0] for split in ("validation", "test")):
        with pytest.raises(HarnessError, match="Only training tasks"):
            context.reference_actions(task)
        with pytest.raises(HarnessError, match="training tasks only"):
            asyncio.run(context.sample("solver", [Brief(task)], 1))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("actguide", {"tasks_per_step": 2, "noise": 0.5}),
        ("explorer_guide", {"solver_tasks": 2, "train_proposer": False}),
    ],
)
def test_a_plan_shows_only_what_the_environment_allows(method, settings):
    class Discreet(AlfWorldLite):
        def plan(self, actions):
            return tuple(action.upper() for action in actions)

    settings = settings | {"group_size": 2, "guide": "always", "level": "fixed"}
    context = one_step(method, {f"{method}.{k}": v for k, v in settings.items()}, Discreet())
    shown = [action for _, brief, _ in context.asked for action in brief.plan]
    assert shown and all(action.isupper() for action in shown)
