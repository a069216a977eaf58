import asyncio
from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from harness import FINISH, SUB_FINISH, Call, Effect
from harness.envs.alfworld.goals import Goal, floor_plan
from harness.envs.alfworld.lite import AlfWorldLite, rooms
from harness.envs.base import Script
from harness.rollout.agent import Agent
from methods.explorer_zero.method import ExplorerZero, ExplorerZeroSettings
from methods.explorer_zero.proposal import Rejection, read_one_shot, read_proposal
from methods.explorer_zero.rewards import Bonuses, proposer_reward, solver_reward
from tests.helpers import one_step

METHOD = ExplorerZero(ExplorerZeroSettings())
BONUSES = Bonuses(0.3, 0.3)
FURNITURE = {
    "Fridge_bar_1": "Fridge",
    "Sink_bar_1_bar_SinkBasin": "SinkBasin",
    "Shelf_bar_2": "Shelf",
    "Shelf_bar_1": "Shelf",
    "Desk_bar_1": "Desk",
}
HOMES = {"Apple_bar_2": "Desk_bar_1", "Apple_bar_1": "Shelf_bar_2", "Mug_bar_1": "Desk_bar_1"}


class Kitchen(AlfWorldLite):
    """apple 1, mug 1 and a lamp on desk 1; apple 2 on shelf 1; a fridge, a sink and shelf 2."""

    def source(self, task):
        objects = ["agent1 - agent start - location DeskLamp_bar_1 - object"]
        facts = ["atLocation agent1 start", "openable Fridge_bar_1", "toggleable DeskLamp_bar_1"]
        facts.append("inReceptacle DeskLamp_bar_1 Desk_bar_1")
        for number, (name, kind) in enumerate(FURNITURE.items()):
            objects.append(f"{name} - receptacle at{number} - location {kind}Type - rtype")
            facts += [
                f"receptacleAtLocation {name} at{number}",
                f"receptacleType {name} {kind}Type",
            ]
            facts += [f"canContain {kind}Type {item}Type" for item in ("Apple", "Mug")]
        for name, home in HOMES.items():
            kind = name.partition("_")[0]
            objects.append(f"{name} - object {kind}Type - otype")
            facts += [f"inReceptacle {name} {home}", f"objectType {name} {kind}Type"]
            facts += [f"pickupable {name}", f"cleanable {name}"]
        problem = (
            f"(define (problem p) (:objects {' '.join(objects)}) (:init ({') ('.join(facts)})) "
            f"(:goal {Goal('pick_and_place_simple', 'apple', 'fridge').pddl()}))"
        )
        return {**super().source(task), "pddl_problem": problem}


@pytest.fixture(scope="module")
def kitchen(agent):
    return Agent(Kitchen(), agent.chat, agent.protocol)


def calls(text):
    tools = {"sub": SUB_FINISH.name, "finish": FINISH.name}
    parts = (part.partition(": ") for part in text.split("; "))
    return [Call(tools[head], rest) if rest else Call("act", head) for head, _, rest in parts]


def propose(agent, text):
    brief = agent.env.prompts.proposer_brief(agent.env.tasks("train")[0], 30)
    return read_proposal(asyncio.run(agent.replay(Script(brief, calls(text)))), agent.env.states)


def solve(agent, proposal, actions):
    brief = METHOD.solver_brief(SimpleNamespace(states=agent.env.states), proposal)
    episode = asyncio.run(agent.replay(Script(brief, calls(actions) if actions else [])))
    return episode.success, solver_reward(episode, proposal.subtasks, agent.env.states)


TAKE_1 = "go to desk 1; take apple 1 from desk 1"
TAKE_2 = "go to shelf 1; take apple 2 from shelf 1"
WASH = "go to sinkbasin 1; clean apple {0} with sinkbasin 1"
STORE = "go to fridge 1; open fridge 1; move apple {0} to fridge 1"
CLEAN_APPLE = (
    f"go to shelf 2; look; {TAKE_1}; sub: take an apple; {WASH.format(1)}; sub: wash it; "
    f"{STORE.format(1)}; close fridge 1; finish: put a clean apple in the fridge"
)


def test_checkpoints_and_the_proposers_reward(kitchen):
    proposal = propose(kitchen, CLEAN_APPLE)
    assert proposal.rejection is None
    assert proposal.task.checkpoint == (Effect("apple", ("clean", "in fridge")),)
    assert [subtask.checkpoint for subtask in proposal.subtasks] == [
        (Effect("apple", ("held",)),),
        (Effect("apple", ("clean", "held")),),
    ]
    assert proposal.action_types == {"go", "take", "clean", "open", "move"}
    assert proposal.contributing == {2, 3, 5, 6, 8, 9, 10}
    assert proposer_reward(proposal, 3 / 8, BONUSES) == pytest.approx((0.75, 0.6, 1.5))
    assert sum(proposer_reward(propose(kitchen, "finish: rest"), 0.5, BONUSES)) == 0


@pytest.mark.parametrize(
    ("actions", "outcome"),
    [
        (f"{TAKE_2}; {WASH.format(2)}; {STORE.format(2)}", (True, 1)),
        (f"{TAKE_1}; {STORE.format(1)}", (False, 0.5)),
        # A clean apple on the shelf and a dirty one in the fridge: both subtasks, but not the task.
        (
            f"{TAKE_1}; {STORE.format(1)}; {TAKE_2}; {WASH.format(2)}; go to shelf 1; "
            "move apple 2 to shelf 1",
            (False, 1),
        ),
        ("go to desk 1; take mug 1 from desk 1", (False, 0)),
    ],
)
def test_the_solvers_reward(kitchen, actions, outcome):
    assert solve(kitchen, propose(kitchen, CLEAN_APPLE), actions) == outcome


def test_two_objects_need_two_and_no_subtasks_means_binary(kitchen):
    one = f"{TAKE_1}; {STORE.format(1)}"
    both = f"{one}; {TAKE_2}; {STORE.format(2)}"
    proposal = propose(kitchen, f"{both}; finish: put two apples in the fridge")
    assert (solve(kitchen, proposal, one), solve(kitchen, proposal, both)) == (
        (False, 0),
        (True, 1),
    )


def test_what_belongs_to_a_change(kitchen):
    def change(text):
        return list(map(str, propose(kitchen, text).task.checkpoint))

    door = "go to fridge 1; open fridge 1"
    assert change(f"{door}; finish: Open the fridge") == ["fridge (open)"]
    assert change(f"{door}; {TAKE_1}; finish: take an apple") == ["apple (held)"]
    put_back = f"{TAKE_1}; {WASH.format(1)}; go to desk 1; move apple 1 to desk 1"
    assert change(f"{put_back}; finish: x") == ["apple (clean, in desk)"]
    assert change(f"{TAKE_2}; go to shelf 2; move apple 2 to shelf 2; finish: x") == []
    look = propose(kitchen, f"{TAKE_1}; use desklamp 1; finish: look at an apple by the desk lamp")
    in_the_dark = f"go to desk 1; use desklamp 1; {TAKE_2}"
    assert look.rejection is None
    assert not solve(kitchen, look, in_the_dark)[0]
    assert solve(kitchen, look, f"{in_the_dark}; go to desk 1")[0]


@pytest.mark.parametrize(
    ("text", "rejection"),
    [
        (TAKE_1, Rejection.NO_FINAL_TASK),
        (f"{TAKE_1}; finish(; finish: take an apple", Rejection.MALFORMED_CALL),
        (f"{TAKE_1}; move apple 1 to desk 1; finish: move an apple", Rejection.EMPTY_CHANGE),
        (f"go to desk 1; sub: find the desk; {TAKE_1}; finish: x", Rejection.EMPTY_SUBTASK),
        (
            f"{TAKE_1}; sub: take an apple; sub: take an apple now; finish: x",
            Rejection.REDUNDANT_SUBTASK,
        ),
        (f"{TAKE_1}; sub: take an apple; sub: be armed; finish: x", Rejection.REPEATED_CHANGE),
        (f"{TAKE_1}; take mug 1 from desk 1; finish: Take the Mugs", Rejection.UNTOUCHED_OBJECT),
        (f"{TAKE_1}; sub: take a soap bar; finish: take an apple", Rejection.UNTOUCHED_OBJECT),
    ],
)
def test_the_filter(kitchen, text, rejection):
    assert propose(kitchen, text).rejection is rejection


def random_proposal(agent, scene, rng):
    game = agent.env.game(scene)
    state, script = game.start, []
    for _ in range(rng.randint(5, 24)):
        admissible = game.admissible(state)
        handling = [c for c in admissible if c.split()[0] not in ("go", "examine", "look", "help")]
        action = rng.choice(handling if rng.random() < 0.6 else admissible)
        state = game.step(state, action)[1]
        script.append(Call("act", action))
        if rng.random() < 0.08:
            script.append(Call(SUB_FINISH.name, f"part {len(script)}"))
    finish = Call(FINISH.name, "do it")
    return Script(agent.env.prompts.proposer_brief(scene, 60), [*script, finish])


@pytest.mark.parametrize("name", ["lite", "official"])
def test_idling_earns_nothing_and_a_replay_matches_every_checkpoint(request, agent, name):
    env, rng = request.getfixturevalue(name), Random(0)
    agent, accepted = Agent(env, agent.chat, agent.protocol), 0
    for scene in rng.sample(env.tasks("train"), 300):
        episode = asyncio.run(agent.replay(random_proposal(agent, scene, rng)))
        proposal = read_proposal(episode, env.states)
        if proposal.rejection:
            continue
        accepted += 1
        strolling = [c for c in env.game(scene).admissible(episode.start.facts) if "go to" in c]
        for idle in ("", "look; inventory", "; ".join(strolling)):
            assert solve(agent, proposal, idle) == (False, 0)
        actions = [turn.call.argument for turn in episode.turns if turn.call.tool == "act"]
        assert solve(agent, proposal, "; ".join(actions)) == (True, 1)
        endless = env.prompts.proposer_brief(scene, 60)
        replay = asyncio.run(agent.replay(Script(endless, calls("; ".join(actions)))))
        for _, checkpoint, *_ in (proposal.task, *proposal.subtasks):
            assert any(
                env.states.satisfies(checkpoint, replay.start, t.state) for t in replay.turns
            )
    assert accepted > 50


def test_capped_bonuses_never_lift_an_unsolvable_task_over_a_fair_one(kitchen):
    rich, plain = propose(kitchen, CLEAN_APPLE), propose(kitchen, f"{TAKE_1}; finish: x")
    assert sum(proposer_reward(rich, 0, BONUSES)) > sum(proposer_reward(plain, 0.5, BONUSES))
    capped = Bonuses(0.3, 0.3, ExplorerZero.variants["capped"].settings["bonus_cap"])
    assert proposer_reward(rich, 0, capped) == (0, 0.5, 0.5)
    assert sum(proposer_reward(rich, 0, capped)) < sum(proposer_reward(plain, 0.5, capped))


def test_the_solution_leaves_out_exploring_and_wins(kitchen):
    proposal = propose(kitchen, CLEAN_APPLE)
    assert "; ".join(proposal.solution) == f"{TAKE_1}; {WASH.format(1)}; {STORE.format(1)}"
    assert solve(kitchen, proposal, "; ".join(proposal.solution)) == (True, 1)


def write_task(agent, call):
    brief = agent.env.prompts.one_shot_brief(agent.env.tasks("train")[0])
    return read_one_shot(asyncio.run(agent.replay(Script(brief, [call]))), agent.env.states)


@pytest.mark.parametrize(
    "condition", ["apple (clean, in fridge)", "An Apple (in the refrigerator,clean)."]
)
def test_a_written_end_condition_is_the_one_that_acting_would_give(kitchen, condition):
    proposal = write_task(kitchen, Call(FINISH.name, f"Wash it. Ends with: {condition}"))
    assert (proposal.rejection, proposal.task.description) == (None, "Wash it.")
    assert proposal.task.checkpoint == propose(kitchen, CLEAN_APPLE).task.checkpoint
    assert solve(kitchen, proposal, f"{TAKE_2}; {WASH.format(2)}; {STORE.format(2)}") == (True, 1)
    assert solve(kitchen, proposal, f"{TAKE_2}; {STORE.format(2)}") == (False, 0)


@pytest.mark.parametrize(
    "text",
    [
        "Wash it.",
        "Wash it. Ends with:",
        "Ends with: apple (clean)",
        "Wash it. Ends with: apple ()",
        "Wash it. Ends with: apple (shiny)",
        "Wash it. Ends with: unicorn (clean)",
        "Wash it. Ends with: apple (clean); mug (in orbit)",
    ],
)
def test_an_end_condition_that_cannot_be_checked_is_rejected(kitchen, text):
    assert write_task(kitchen, Call(FINISH.name, text)).rejection is Rejection.MALFORMED_CALL
    assert write_task(kitchen, Call("act", "look")).rejection is Rejection.NO_FINAL_TASK


class Watched(AlfWorldLite):
    """Every human task reads "XYZZY", and every opened session is noted."""

    def __init__(self):
        super().__init__()
        self.opened = []

    def source(self, task):
        source = dict(super().source(task))
        return source | {"grammar": source["grammar"].replace("task is to: ", "task is to: XYZZY ")}

    async def open(self, task, *, hidden=False):
        self.opened.append((task, hidden))
        return await super().open(task, hidden=hidden)

    def _reference_actions(self, task):
        raise AssertionError("self-play asked for reference actions")


@pytest.mark.parametrize("method", ["explorer_zero", "explorer_guide"])
@pytest.mark.parametrize(("step", "role"), [(0, "proposer"), (1, "solver")])
def test_self_play_sees_no_human_task_or_evaluation_room_and_trains_one_role(method, step, role):
    env = Watched()
    assert "XYZZY" in env.game(env.tasks("train")[0]).opening
    settings = {method: {"proposer_scenes": 3, "solver_tasks": 6, "group_size": 4}}
    context = one_step(method, settings, env, step=step, of=2)
    assert context.runtime.adapters.names == [role]
    assert set(Counter(adapter for adapter, _ in context.sampled)) == {"proposer", "solver"}
    accepted = {r["description"] for r in context.records["proposals"] if not r["rejection"]}
    for adapter, episode in context.sampled:
        assert "XYZZY" not in context.runtime.agent.chat.decode((*episode.prompt, *episode.tokens))
        posed = episode.opening.partition("Your task is to: ")[2].partition("\n")[0]
        assert posed in accepted if adapter == "solver" else not posed
    assert all(hidden and floor_plan(task.id) in rooms("train") for task, hidden in env.opened)
