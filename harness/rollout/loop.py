"""The one agent loop. It deals in text; a policy supplies the replies."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from typing import Literal, NamedTuple, TypeAlias

from pydantic import Field

from harness.core.settings import Settings
from harness.core.types import Brief, Call, Episode, Observation, StopReason, Turn
from harness.envs.base import Environment, Session
from harness.rollout.formats import ActionFormat, Tools

REMINDER_TURNS = 2
_LIMITS = (StopReason.TURN_LIMIT, StopReason.TOKEN_LIMIT, StopReason.CONTEXT_LIMIT)


class AgentSettings(Settings):
    format: Literal["auto", "tools", "text"] = Field(
        "auto", description="`auto` is `tools` if the chat template supports them, else `text`."
    )
    thinking: bool = Field(False, description="The chat template's `enable_thinking`.")
    max_turns: int | None = Field(None, ge=1, description="Unset: the benchmark's own limit.")
    max_reply_tokens: int = Field(1024, ge=1, description="A longer reply ends the episode.")
    max_context: int = Field(40_960, ge=2, description="Never more than the model's own limit.")
    concurrency: int = Field(16, ge=1, description="Episodes in flight, each with its KV cache.")


class Reply(NamedTuple):
    text: str
    limit: StopReason | None = None
    """The limit that cut it off."""


Replies: TypeAlias = AsyncGenerator[Reply, None]
Policy: TypeAlias = Callable[[Episode, Tools, int], Replies]
"""Given a seed, replies to an episode as it grows. It ends when it has no room for another."""


class AgentLoop:
    def __init__(self, env: Environment, form: ActionFormat, settings: AgentSettings) -> None:
        self.env = env
        self.format = form
        self.settings = settings
        self.max_turns = settings.max_turns or env.max_turns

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

        limit = min(self.settings.concurrency, self.env.max_sessions or len(briefs))
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(limit):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [finished[index] for index in range(len(briefs))]

    async def perform(self, brief: Brief, calls: Iterable[Call]) -> Episode:
        """The episode, as text alone, in which the agent makes exactly these calls."""

        async def script(episode: Episode, tools: Tools, seed: int) -> Replies:
            for call in calls:
                yield Reply(self.format.write(call, tools))

        return await self.run(brief, 0, script)

    async def run(self, brief: Brief, seed: int, policy: Policy) -> Episode:
        session = await self.env.open(brief.task, hidden=brief.hidden)
        try:
            episode = await self._begin(brief, session)
            async with aclosing(policy(episode, self.tools(brief), seed)) as replies:
                episode.stop = await self._converse(episode, brief, session, replies)
            if episode.stop in _LIMITS and (verdict := await session.conclude()):
                episode.score = verdict.score
                episode.stop = StopReason.SUCCESS if verdict.success else episode.stop
            return episode
        finally:
            await session.close()

    def tools(self, brief: Brief) -> Tools:
        return (self.env.action, *brief.tools)

    async def _begin(self, brief: Brief, session: Session) -> Episode:
        prompts, tools = self.env.prompts, self.tools(brief)
        role = brief.system or session.solver_prompt(prompts.solver, brief.goal)
        system = [role, session.manual, self.format.instructions(tools)]
        parts = [session.opening]
        if brief.goal is not None:
            parts.append(prompts.goal.format(goal=brief.goal))
        if brief.plan:
            separator = "\n" if self.env.action.language else "; "
            parts.append(prompts.plan.format(actions=separator.join(brief.plan)))
        start = await session.state() if brief.hidden else None
        return Episode(brief.task, "\n\n".join(parts), start=start, system="\n".join(system))

    async def _converse(
        self, episode: Episode, brief: Brief, session: Session, replies: Replies
    ) -> StopReason:
        tools, state = self.tools(brief), episode.start
        for turns_left in reversed(range(min(brief.max_turns or self.max_turns, self.max_turns))):
            reply = await anext(replies, None)
            if reply is None:
                return StopReason.CONTEXT_LIMIT
            if reply.limit:
                episode.turns.append(Turn(reply.text, None, "", False, state))
                return reply.limit

            call = self.format.parse(reply.text, tools)
            observation = await self._respond(call, tools, session)
            text = observation.text
            episode.score = episode.score if observation.score is None else observation.score
            if brief.reminder and turns_left <= REMINDER_TURNS:
                text += f"\n{brief.reminder}"
            state = await session.state() if brief.hidden else None
            episode.turns.append(Turn(reply.text, call, text, observation.valid, state))

            due = observation.valid and (observation.done or not self.env.declares_completion)
            if observation.success or (due and brief.until and brief.until(episode.start, state)):
                return StopReason.SUCCESS
            if observation.done and call and call.tool != self.env.action.name:
                return StopReason.DECLARED
            # A proposer answers its own question as a solver would, and then has it to declare.
            to_declare = self.env.declares_completion and any(t.ends_episode for t in brief.tools)
            if observation.done and not to_declare:
                return StopReason.ENVIRONMENT
        return StopReason.TURN_LIMIT

    async def _respond(self, call: Call | None, tools: Tools, session: Session) -> Observation:
        if call is None:
            correction = f"That reply could not be read. {self.format.instructions(tools)}"
            return Observation(correction, valid=False)
        if call.tool == self.env.action.name:
            return await session.step(call.argument)
        (tool,) = (tool for tool in tools if tool.name == call.tool)
        return Observation(tool.reply, done=tool.ends_episode, valid=False)
