"""The one agent loop. It deals in text; a policy supplies the replies."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from itertools import takewhile
from math import inf
from typing import NamedTuple

from harness.core.types import Brief, Call, Episode, Observation, State, StopReason, Turn
from harness.envs.base import Environment, Session
from harness.envs.requirements import observation_flaw, refuse
from harness.rollout.examples import Examples
from harness.rollout.formats import action_format
from harness.rollout.protocol import Protocol
from harness.rollout.reader import Move, read
from harness.rollout.tool_calls import Tools
from harness.rollout.view import View

REMINDER_TURNS = 2
_ENDINGS = (StopReason.SUCCESS, StopReason.ENVIRONMENT, StopReason.DECLARED)


class Reply(NamedTuple):
    text: str
    limit: StopReason | None = None
    """The limit that cut it off and ends the episode."""
    cut_off: bool = False
    """Whether it was cut off at the cost of its turn."""


type Replies = AsyncGenerator[Reply, None]
type Policy = Callable[[Episode, Tools, int], Replies]
"""Given a seed, replies to an episode as it grows. It ends when it has no room for another."""


class AgentLoop:
    def __init__(self, env: Environment, protocol: Protocol, auto: str = "text") -> None:
        """`auto` is the format that suits the policy."""
        self.env = env
        self.protocol = protocol
        self.settings = settings = protocol.agent
        self.format = action_format(
            auto if settings.format == "auto" else settings.format, env.action
        )
        self.view = View(env, self.format, protocol)
        self.max_turns = settings.max_turns or env.max_turns
        self._examples = Examples(env, self.format, settings, self._play_example)

    async def run_all(
        self,
        briefs: Sequence[Brief],
        seeds: Sequence[int],
        policy: Policy,
        on_episode: Callable[[int, Episode], None] = lambda *_: None,
    ) -> list[Episode]:
        """The episodes, in the order of their briefs."""
        waiting = enumerate(zip(briefs, seeds, strict=True))
        finished: dict[int, Episode] = {}

        async def work() -> None:
            for index, (brief, seed) in waiting:
                finished[index] = await self.run(brief, seed, policy)
                on_episode(index, finished[index])

        for brief in briefs:  # now, or every worker would play them
            await self._examples.of(brief)
        limit = min(self.settings.concurrency, self.env.max_sessions or len(briefs))
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(limit):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [finished[index] for index in range(len(briefs))]

    async def perform(self, brief: Brief, moves: Iterable[Move]) -> Episode:
        """The episode, as text alone, in which the agent makes exactly these moves."""

        async def script(episode: Episode, tools: Tools, seed: int) -> Replies:
            for move in moves:
                yield Reply(self.write(move.call, tools, move.remark))

        return await self.run(brief, 0, script)

    async def run(self, brief: Brief, seed: int, policy: Policy) -> Episode:
        tools, examples = self.tools(brief), await self._examples.of(brief)
        session = await self.env.open(brief.task, hidden=brief.hidden)
        try:
            episode = await self.view.begin(brief, session, tools, self.turns(brief), examples)
            episode.start = await session.state() if brief.hidden else None
            async with aclosing(policy(episode, tools, seed)) as replies:
                episode.stop = await self._converse(episode, brief, session, replies)
            if episode.stop not in _ENDINGS and (verdict := await session.conclude()):
                self._keep_score(episode, verdict)
                episode.stop = StopReason.SUCCESS if verdict.success else episode.stop
            return episode
        finally:
            await session.close()

    def tools(self, brief: Brief) -> Tools:
        return (self.env.action, *brief.tools, *self.format.tools)

    def turns(self, brief: Brief) -> int:
        """A limit by type is that of the benchmark's own task, not of one posed in its scene."""
        by_type = None if brief.hidden else self.settings.max_turns_by_type.get(brief.task.kind)
        return min(filter(None, [self.max_turns, brief.max_turns, by_type]))

    def read(self, reply: str, tools: Tools) -> Call | None:
        if self.settings.strict:
            return self.format.parse(reply, tools)
        return move.call if (move := read(reply, tools)) else None

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        """Without a remark that would be taken for the action."""
        bare = self.format.write(call, tools)
        if not remark:
            return bare
        spoken = self.format.write(call, tools, remark)
        return spoken if self.read(spoken, tools) == self.read(bare, tools) else bare

    def up_to_action(self, text: str) -> str | None:
        """Where the protocol ends a reply that runs on, what is left of it."""
        return self.format.up_to_action(text) if self.settings.stop_after_action else None

    def cut_off(self, text: str) -> Reply:
        """What becomes of a reply that reached its limit."""
        if self.settings.cut_off == "episode":
            return Reply(text, StopReason.TOKEN_LIMIT)
        return Reply(text, cut_off=True)

    async def _play_example(self, brief: Brief, moves: Iterable[Move]) -> Episode:
        """Whole, whatever the limit on turns is here."""
        moves = list(moves)
        whole = {"examples": 0, "max_turns": len(moves) or 1, "max_turns_by_type": {}}
        auto = "tools" if self.format.uses_template_tools else "text"
        loop = AgentLoop(self.env, self.protocol.with_agent(**whole), auto)
        return await loop.perform(brief, moves)

    async def _converse(
        self, episode: Episode, brief: Brief, session: Session, replies: Replies
    ) -> StopReason:
        tools, state = self.tools(brief), episode.start
        for turns_left in reversed(range(self.turns(brief))):
            reply = await anext(replies, None)
            if reply is None:
                return StopReason.CONTEXT_LIMIT
            if reply.limit:
                episode.turns.append(Turn(reply.text, None, "", False, state, True, True))
                return reply.limit

            call = None if reply.cut_off else self.read(reply.text, tools)
            observation = await self._respond(call, reply, tools, session)
            self._keep_score(episode, observation)
            reminder = f"\n{brief.reminder}" * bool(brief.reminder and turns_left <= REMINDER_TURNS)
            state = await session.state() if brief.hidden else None
            turn = Turn(
                *(reply.text, call, observation.text + reminder, observation.valid, state),
                invalid=not call or (call.tool == self.env.action.name and not observation.valid),
                cut_off=reply.cut_off,
                admissible=await self.view.admissible(session),
            )
            episode.turns.append(turn)
            if stop := self._ending(brief, call, observation, episode.start, state):
                return stop
            if turn.invalid and (stop := self._giving_up(episode.turns)):
                return stop
        return StopReason.TURN_LIMIT

    async def _respond(
        self, call: Call | None, reply: Reply, tools: Tools, session: Session
    ) -> Observation:
        if call is None:
            return Observation(self.view.correction(tools, cut_off=reply.cut_off), valid=False)
        if call.tool == self.env.action.name:
            return await session.step(call.argument)
        (tool,) = (tool for tool in tools if tool.name == call.tool)
        return Observation(tool.reply, done=tool.ends_episode, valid=False)

    def _keep_score(self, episode: Episode, observation: Observation) -> None:
        refuse(observation_flaw(observation))
        if observation.score is not None:
            earlier = episode.score if self.settings.score == "best" else None
            episode.score = max(observation.score, -inf if earlier is None else earlier)

    def _ending(
        self, brief: Brief, call: Call | None, observation: Observation, start: State, state: State
    ) -> StopReason | None:
        due = observation.valid and (observation.done or not self.env.declares_completion)
        if observation.success or (due and brief.until and brief.until(start, state)):
            return StopReason.SUCCESS
        if observation.done and call and call.tool != self.env.action.name:
            return StopReason.DECLARED
        # A proposer answers its own question as a solver would, and then has it to declare.
        to_declare = self.env.declares_completion and any(t.ends_episode for t in brief.tools)
        return StopReason.ENVIRONMENT if observation.done and not to_declare else None

    def _giving_up(self, turns: Sequence[Turn]) -> StopReason | None:
        failed = list(takewhile(lambda turn: turn.invalid, reversed(turns)))
        unread = list(takewhile(lambda turn: turn.call is None, failed))
        if 0 < self.settings.max_unreadable <= len(unread):
            return StopReason.UNREADABLE
        return StopReason.INVALID_ACTIONS if 0 < self.settings.max_invalid <= len(failed) else None
