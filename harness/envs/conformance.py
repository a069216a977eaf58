"""What every environment must do, as checks that users can run on theirs."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from itertools import zip_longest
from random import Random
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.types import Observation, State, Task
from harness.envs.base import Environment, Finding, StateModel
from harness.envs.requirements import observation_flaw, task_flaw, tool_flaw

_UNKNOWN_ACTION = "xyzzy"


class _Play(NamedTuple):
    opening: str
    observations: list[Observation]
    states: list[State]
    """The first is the start."""


async def check(env: Environment, count: int) -> AsyncIterator[Finding]:
    """On `count` training tasks, of as many kinds as possible. What does not apply is left out."""
    ids = [[task.id for task in env.tasks(split)] for split in env.splits]
    every = [task_id for split in ids for task_id in split]
    yield Finding("splits are disjoint and not empty", all(ids) and len(set(every)) == len(every))

    yield _flawless("the action is a tool with one string argument", [tool_flaw(env.action)])
    tasks = _varied(env.tasks(env.splits.train), count)
    listed = [task for split in env.splits for task in env.tasks(split)]
    measured = map(env.measured, [*tasks, *env.tasks(env.splits.test)[:1]])
    yield _flawless("tasks and their measures fit scores.csv", map(task_flaw, [*listed, *measured]))

    plans: dict[Task, Sequence[str]] = {}
    with suppress(HarnessError):
        plans = {task: plan for task in tasks if (plan := env.reference_actions(task))}
    tasks = list(plans) or tasks
    scripts = [(t, [env.idle, _UNKNOWN_ACTION, *plans.get(t, ())]) for t in tasks]
    first, second = [[(await _play(env, [script]))[0] for script in scripts] for _ in range(2)]
    yield _finding("the same actions give the same episode", tasks, _differ(first, second))

    # A twin of each task runs beside it, one action behind, and so does another task.
    crowds = [
        [script, (script[0], [env.idle, *script[1]]), scripts[n - 1]]
        for n, script in enumerate(scripts)
    ]
    mixed = [(await _play(env, crowd[: env.max_sessions]))[0] for crowd in crowds]
    yield _finding("interleaved episodes do not affect each other", tasks, _differ(first, mixed))
    plays = [(await _play(env, [plan]))[0] for plan in plans.items()]
    shown = [seen for play in (*first, *plays) for seen in play.observations]
    shown += filter(None, [await _verdict(env, tasks[0])])
    yield _flawless("observations are text, and scores in range", map(observation_flaw, shown))
    if not plans:
        return

    lost = [
        [seen.success for seen in play.observations] != [False] * (len(plan) - 1) + [True]
        for play, plan in zip(plays, plans.values(), strict=True)
    ]
    yield _finding("reference actions win, at the last one", tasks, lost)
    if env.states:
        flaws = [
            await _checkpoints(env, env.states, task, plans[task], play.opening)
            for task, play in zip(tasks, plays, strict=True)
        ]
        for name in flaws[0]:
            yield _finding(name, tasks, [flaw[name] for flaw in flaws])


async def _checkpoints(
    env: Environment, states: StateModel, task: Task, plan: Sequence[str], description: str
) -> dict[str, bool]:
    """Whether each property fails."""
    scripts = [plan, plan, [env.idle] * len(plan)]
    played, replay, idle = [(await _play(env, [(task, s)], hidden=True))[0] for s in scripts]
    changes = {states.change(played.states[0], state, description) for state in played.states}

    def matched(play: _Play) -> list[bool]:
        return [
            any(states.satisfies(change, play.states[0], state) for state in play.states)
            for change in changes - {()}
        ]

    return {
        "a hidden scene hides its task, and cannot be won": played.opening == description
        or any(seen.success for seen in played.observations),
        "an idle agent matches no checkpoint": any(matched(idle)),
        "a replay matches every checkpoint": not all(matched(replay)),
    }


async def _play(
    env: Environment, scripts: Sequence[tuple[Task, Sequence[str]]], *, hidden: bool = False
) -> list[_Play]:
    """All at once, taking turns."""
    async with AsyncExitStack() as stack:
        sessions, plays = [], []
        for task, _ in scripts:
            sessions.append(session := await env.open(task, hidden=hidden))
            stack.push_async_callback(session.close)
            plays.append(_Play(session.opening, [], [await session.state()] if hidden else []))
        for actions in zip_longest(*(actions for _, actions in scripts)):
            for session, play, action in zip(sessions, plays, actions, strict=True):
                if action is not None and not any(seen.done for seen in play.observations[-1:]):
                    play.observations.append(await session.step(action))
                    play.states.extend([await session.state()] if hidden else [])
    return plays


async def _verdict(env: Environment, task: Task) -> Observation | None:
    session = await env.open(task)
    try:
        return await session.conclude()
    finally:
        await session.close()


def _varied(tasks: Sequence[Task], count: int) -> list[Task]:
    by_kind: dict[str, list[Task]] = {}
    for task in Random(0).sample(tasks, len(tasks)):
        by_kind.setdefault(task.kind, []).append(task)
    return [task for row in zip_longest(*by_kind.values()) for task in row if task][:count]


def _differ(first: Sequence[_Play], second: Sequence[_Play]) -> list[bool]:
    return [a != b for a, b in zip(first, second, strict=True)]


def _flawless(name: str, flaws: Iterable[str]) -> Finding:
    flaw = next(filter(None, flaws), "")
    return Finding(name, not flaw, flaw)


def _finding(name: str, tasks: Sequence[Task], failed: Sequence[bool]) -> Finding:
    ids = [task.id for task, fails in zip(tasks, failed, strict=True) if fails]
    return Finding(name, not ids, f"Not so in {', '.join(ids[:3])}." if ids else "")
