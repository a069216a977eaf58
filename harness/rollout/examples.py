"""Solved training tasks for a protocol to show, and the moves of a scripted demonstration."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from heapq import nsmallest

from harness.core.errors import HarnessError
from harness.core.seeds import digest
from harness.core.types import Brief, Call, Episode, Task
from harness.envs.base import Environment
from harness.rollout.formats import ActionFormat
from harness.rollout.protocol import AgentSettings
from harness.rollout.reader import THINK, Move

USUAL_ACTIONS = range(6, 16)
"""An example of this length shows some searching, and leaves room in the context."""
CANDIDATES = 4
"""For each example. If too few have the usual length, those nearest to it are taken."""


def scripted_moves(env: Environment, task: Task, form: ActionFormat) -> Iterator[Move]:
    """The reference actions, with thoughts where the form asks for them."""
    actions = env.reference_actions(task)
    thoughts = env.narrate(task, actions) if form.reasons else [""] * len(actions)
    for action, thought in zip(actions, thoughts, strict=True):
        call = Call(env.action.name, action.strip())
        if THINK in form.tools:
            yield from [Move(Call(THINK.name, thought))] if thought else []
            yield Move(call)
        else:
            yield Move(call, thought or "I go on." * form.reasons)


class Examples:
    """The same for every method and seed."""

    def __init__(
        self,
        env: Environment,
        form: ActionFormat,
        settings: AgentSettings,
        play: Callable[[Brief, Iterable[Move]], Awaitable[Episode]],
    ) -> None:
        self._env, self._form, self._settings, self._play = env, form, settings, play
        self._solved: dict[str | None, list[Episode]] = {}

    async def of(self, brief: Brief) -> list[Episode]:
        """Never the task itself, and none for a role other than the solver's."""
        count = self._settings.examples
        if not count or brief.system:
            return []
        kind = brief.task.kind if self._settings.examples_by_type else None
        if kind not in self._solved:
            self._solved[kind] = await self._solve(kind, count + 1)
        return [example for example in self._solved[kind] if example.task != brief.task][:count]

    async def _solve(self, kind: str | None, count: int) -> list[Episode]:
        env, solved = self._env, []
        tasks = env.tasks(env.splits.train)
        alike = [task for task in tasks if task.kind == kind] or tasks
        try:
            for task in nsmallest(CANDIDATES * count, alike, key=lambda task: digest(task.id)):
                episode = await self._play(Brief(task), scripted_moves(env, task, self._form))
                solved += [episode] if episode.success else []
                if sum(not _oddness(episode) for episode in solved) == count:
                    break
            if len(solved) < self._settings.examples:
                raise HarnessError("Too few training tasks have reference actions that win.")
        except HarnessError as error:
            raise HarnessError(
                f"The protocol shows solved training tasks. {error} To show none, "
                "add --set agent.examples=0."
            ) from error
        return sorted(solved, key=_oddness)[:count]


def _oddness(example: Episode) -> int:
    actions = sum(turn.acted for turn in example.turns)
    return max(USUAL_ACTIONS[0] - actions, actions - USUAL_ACTIONS[-1], 0)
