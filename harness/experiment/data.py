"""What a method may learn from: training tasks, their reference actions, and demonstrations."""

import sys
from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.seeds import digest
from harness.core.types import Brief, Call, Episode, StopReason, Task
from harness.experiment.config import DataSettings
from harness.experiment.data_file import Record, read_records
from harness.experiment.method import Need
from harness.experiment.progress import progress
from harness.rollout.agent import Agent
from harness.rollout.examples import scripted_moves
from harness.rollout.reader import THINK, Move


class Solution(NamedTuple):
    task: Task
    moves: Sequence[Move]


class TrainingData:
    """From the environment's own demonstrator, unless the user gives files."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._env = agent.env
        self._actions: dict[Task, tuple[str, ...]] | None = None
        self._demonstrations: list[Solution] = []
        self.tasks = self.with_actions = self._env.tasks(self._env.splits.train)

    async def load(self, settings: DataSettings, needs: Collection[Need]) -> None:
        """Replay every line. One file alone serves for both purposes."""
        if not settings.files:
            if {"actions", "demonstrations"} & set(needs):
                self._env.reference_actions(self.tasks[0])
            return
        actions, demonstrations = settings.files[0], settings.files[-1]
        self._demonstrations = solutions = await self._replay(
            demonstrations, as_tokens="demonstrations" in needs
        )
        if actions != demonstrations:
            solutions = await self._replay(actions, as_tokens=False)
        self._actions = {}
        for task, moves in solutions:
            played = (move.call.argument for move in moves if move.call.tool != THINK.name)
            self._actions.setdefault(task, tuple(played))
        self.with_actions = list(self._actions)
        if settings.only_listed_tasks:
            self.tasks = self.with_actions

    def reference_actions(self, task: Task) -> tuple[str, ...]:
        if self._actions is None or task.split != self._env.splits.train:  # which it refuses
            return self._env.reference_actions(task)
        return self._actions.get(task, ())

    @property
    def demonstrations(self) -> range:
        return range(len(self._demonstrations or self.tasks))

    async def demonstration(self, number: int) -> Episode:
        if self._demonstrations:
            task, moves = self._demonstrations[number]
        else:
            task = self.tasks[number]
            moves = list(scripted_moves(self._env, task, self._agent.format))
        return await self._agent.demonstrate(Brief(task), moves)

    async def _replay(self, path: Path, *, as_tokens: bool) -> list[Solution]:
        known = {task.id: task for task in self._env.tasks(self._env.splits.train)}
        records, solutions = list(read_records(path)), []
        flawed: list[str] = []
        for where, record in records:
            if record.task_id not in known:
                raise HarnessError(
                    f"{where}: {record.task_id!r} is not a training task of this environment. "
                    f"One is {next(iter(known))}."
                )
        _point_out_repeats(records)
        with progress(f"Replaying {path.name}", len(records)) as advance:
            for where, record in records:
                moves, episode = await self._check(where, known[record.task_id], record, as_tokens)
                solutions.append(Solution(episode.task, moves[: len(episode.turns)]))
                flawed += [where] if any(turn.invalid for turn in episode.turns) else []
                advance()
        if flawed:
            print(
                f"{len(flawed)} of {len(records)} winning sequences hold actions that the "
                f"environment did not carry out, and keep them. The first: {flawed[0]}.",
                file=sys.stderr,
            )
        return solutions

    async def _check(
        self, where: str, task: Task, record: Record, as_tokens: bool
    ) -> tuple[list[Move], Episode]:
        agent, brief = self._agent, Brief(task)
        moves, recorded = self._read(record, brief)
        if as_tokens:
            episode = await agent.demonstrate(brief, moves)
        else:
            episode = await agent.perform(brief, moves)
        turns = episode.turns[: len(moves)]
        for number, (turn, seen) in enumerate(zip(turns, recorded, strict=False), start=1):
            if turn.observation and not _agree(seen, turn.observation):
                raise HarnessError(
                    f"{where}: reply {number} is answered with {turn.observation[:120]!r}, "
                    f"not {seen[:120]!r}."
                )
        if not episode.success:
            raise HarnessError(f"{where}: {self._failure(episode, len(moves), len(recorded))}.")
        return moves, episode

    def _read(self, record: Record, brief: Brief) -> tuple[list[Move], list[str]]:
        """The moves up to the first unreadable reply, and the answer recorded for every reply."""
        if not record.messages:
            return self._moves_of(record.actions or ()), []
        tools, thought = self._agent.tools(brief), ""
        replies: list[tuple[Move | None, str]] = []
        for message, after in pairwise([*record.messages, None]):
            if not (message and message.is_reply):
                continue
            move = message.move((*tools, THINK))
            if move and move.call.tool == THINK.name and THINK not in tools:
                thought = f"{thought}\n{move.call.argument}"
                continue
            move = move and move._replace(remark=f"{thought}\n{move.remark}".strip())
            replies.append((move, after.content if after and not after.is_reply else ""))
            thought = ""
        moves = list(filter(None, takewhile(bool, (move for move, _ in replies))))
        return moves, [answer for _, answer in replies]

    def _moves_of(self, actions: Sequence[str]) -> list[Move]:
        return [Move(Call(self._env.action.name, action.strip())) for action in actions]

    def _failure(self, episode: Episode, moves: int, replies: int) -> str:
        settings, played = self._agent.settings, [t for t in episode.turns if t.observation]
        if len(played) < moves and episode.stop is not StopReason.ENVIRONMENT:
            turns = self._agent.turns(Brief(episode.task))
            limit = {
                StopReason.TURN_LIMIT: f"agent.max_turns ({turns})",
                StopReason.UNREADABLE: f"agent.max_unreadable ({settings.max_unreadable})",
                StopReason.INVALID_ACTIONS: f"agent.max_invalid ({settings.max_invalid})",
                StopReason.TOKEN_LIMIT: f"agent.max_reply_tokens ({settings.max_reply_tokens})",
                StopReason.CONTEXT_LIMIT: f"agent.max_context ({settings.max_context})",
            }[episode.stop]
            return f"turn {len(played) + 1} goes past {limit}"
        if len(played) == moves < replies:
            return f"reply {moves + 1} holds no one readable action"
        for number, turn in enumerate(played, start=1):
            if turn.invalid:
                return (
                    f"it does not win the task; action {number}, {turn.reply[-120:]!r}, "
                    f"is answered with {turn.observation[:120]!r}"
                )
        return f"its {len(played)} actions do not win the task"


def _point_out_repeats(records: Sequence[tuple[str, Record]]) -> None:
    """They are kept, as a way to weigh a demonstration."""
    first: dict[str, int] = {}
    repeats = [
        (where, records[earlier][0])
        for number, (where, record) in enumerate(records)
        if (earlier := first.setdefault(digest(record.model_dump()), number)) != number
    ]
    for where, original in repeats[:1]:
        print(
            f"{len(repeats)} of {len(records)} lines repeat an earlier one, and are kept. "
            f"The first: {where}, is the same as {original}.",
            file=sys.stderr,
        )


def _agree(recorded: str, actual: str) -> bool:
    """Other tools add a label to an observation, trim it, or leave it out."""
    first, second = (" ".join(text.split()) for text in (recorded, actual))
    return first in second or second in first
