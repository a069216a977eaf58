import asyncio
import json
import lzma
import sys
from collections import Counter
from random import Random

import pytest

from harness.envs.alfworld.engine import Game
from harness.envs.alfworld.facts import GameError
from harness.envs.alfworld.lite import AlfWorldLite, LiteSettings
from harness.envs.alfworld.official import OfficialAlfWorld, OfficialSettings


@pytest.mark.parametrize("syntax", ["", "_put_syntax"])
def test_matches_recordings_of_the_official_engine(alfworld_files, unpacked, syntax):
    root = unpacked(f"games{syntax}") / "json_2.1.1"
    compared = 0
    with lzma.open(alfworld_files / f"recordings{syntax}.jsonl.xz") as lines:
        for recording in map(json.loads, lines):
            game = Game(json.loads((root / recording["game"]).read_bytes()))
            text, state = game.opening, game.start
            for action, *expected in recording["steps"]:
                if action is not None:
                    text, state = game.step(state, action)
                assert [text, game.admissible(state), game.won(state)] == expected
                compared += 1
    assert compared > 400


def knife_route(game):
    """Commands that pick up a knife and slice something, if the room has both."""
    names, facts = game.names, game.start
    homes = sorted(facts["inreceptacle"])
    knives = [(o, r) for o, r in homes if "knife" in o]
    foods = [(o, r) for o, r in homes if (o,) in facts["sliceable"]]
    if not (knives and foods):
        return []
    knife, shelf, food, table = (names[entity] for entity in knives[0] + foods[0])
    return [
        *(f"go to {shelf}", f"open {shelf}", f"take {knife} from {shelf}"),
        *(f"go to {table}", f"slice {food} with {knife}", f"examine {knife}", "look"),
    ]


async def play_both(ours, theirs, task, steps, opening_moves):
    """Random play, by verb so that rare verbs come up. Counts the verbs that were carried out."""
    rng, verbs = Random(task.id), Counter()
    own, official = await ours.open(task), await theirs.open(task)
    assert own.opening == official.opening
    starts = [await own.state(), await official.state()]
    earlier = set()
    for step in range(len(opening_moves) + steps):
        assert own.admissible == official.admissible
        earlier.update(own.admissible)
        pool = sorted(earlier) if rng.random() < 0.15 else own.admissible
        verb = rng.choice(sorted({command.split()[0] for command in pool}))
        action = rng.choice([command for command in pool if command.split()[0] == verb])
        action = opening_moves[step] if step < len(opening_moves) else action
        observation = await own.step(action)
        assert observation == await official.step(action), (task.id, action)
        verbs[action.split()[0]] += observation.valid
        verbs["won"] += observation.success
    ends = [await own.state(), await official.state()]
    first, second = (ours.states.change(*pair, "") for pair in zip(starts, ends, strict=True))
    assert first == second
    await official.close()
    return verbs


@pytest.mark.parametrize(
    ("games", "steps"), [(3, 25), pytest.param(24, 60, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("source", ["generated", "games", "games_put_syntax"])
def test_matches_the_live_official_engine(request, monkeypatch, tmp_path, source, games, steps):
    if source == "generated":
        kind, settings, split = AlfWorldLite, LiteSettings, "train"
        monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    else:
        kind, settings = OfficialAlfWorld, OfficialSettings
        split = "train" if source == "games" else "valid_unseen"
        monkeypatch.setenv("ALFWORLD_DATA", str(request.getfixturevalue("unpacked")(source)))
    pytest.importorskip("alfworld")
    ours, theirs = kind(), kind(settings(engine="official"))
    argv, verbs = sys.argv[:], Counter()
    tasks = Random(0).sample(ours.tasks(split), games)
    tasks[0] = next(task for task in ours.tasks(split) if "heat" in task.kind)
    for index, task in enumerate(tasks):
        wins = index % 2 and split == "train"
        moves = ours.reference_actions(task) if wins else knife_route(ours.game(task))
        verbs += asyncio.run(play_both(ours, theirs, task, steps, moves))
    assert verbs["slice"] and (verbs["won"] or split != "train")
    assert sys.argv == argv


def test_a_step_accepts_exactly_the_admissible_commands(lite):
    rng = Random(0)
    for task in lite.tasks("train")[:12]:
        game = lite.game(task)
        state, known = game.start, {"", "go to", "take apple 1 from", "look around", "Look"}
        for _ in range(30):
            admissible = game.admissible(state)
            known.update(admissible)
            assert {c for c in known if game.step(state, c)[1] is not state} == set(admissible)
            state = game.step(state, rng.choice(admissible))[1]


def test_states_fork(lite):
    task = lite.tasks("train")[3]
    game, actions = lite.game(task), lite.reference_actions(task)
    states, texts = [game.start], []
    for action in actions:
        text, state = game.step(states[-1], action)
        states.append(state)
        texts.append(text)
    assert [game.won(state) for state in states] == [False] * len(actions) + [True]
    assert [game.step(s, a)[0] for s, a in zip(states, actions, strict=False)] == texts


@pytest.mark.parametrize(
    ("part", "old", "new", "named"),
    [
        ("pddl_problem", "(:goal (exists", "(:goal (forall", "forall"),
        ("pddl_problem", "(:goal", "(:constraints (a)) (:goal", ":constraints"),
        ("pddl_problem", "(:init", "((:init", "balanced"),
        ("pddl_domain", "(not (holdsAny ?a))", "(not (and (holdsAny ?a)))", "and"),
        ("pddl_domain", "(pickupable ?o)", "(imply (isHot ?o) (isCool ?o))", "imply"),
        ("pddl_domain", "(pickupable ?o)", "(> (total-cost) 1)", ">"),
        ("pddl_domain", "(:functions", "(:derived (a) (b)) (:functions", ":derived"),
        ("pddl_domain", "(isSliced ?co)", "(forall (?x - object) (isSliced ?x))", "forall"),
        ("grammar", "{r.name}", "{__import__('os').getcwd()}", "__import__"),
        ("grammar", "{r.name}", "{r.__class__}", "__class__"),
    ],
)
def test_refuses_what_it_does_not_implement(lite, part, old, new, named):
    source = dict(lite.source(lite.tasks("train")[0]))
    assert old in source[part]
    source[part] = source[part].replace(old, new)
    with pytest.raises(GameError, match=named):
        Game(source)
