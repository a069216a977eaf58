"""The one agent loop: tokens in, tokens out."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.settings import Settings
from harness.core.types import (
    AdapterVersion,
    Brief,
    Call,
    Episode,
    Observation,
    StopReason,
    Turn,
)
from harness.envs.base import Environment, Script, Session
from harness.models.chat import Chat
from harness.rollout.formats import ActionFormat, PlainText, ToolCalls, Tools
from harness.sampling.base import Request, Sampler, ScriptedSampler

REMINDER_TURNS = 2


class AgentSettings(Settings):
    format: Literal["auto", "tools", "text"] = Field(
        "auto", description="`auto` is `tools` if the chat template supports them, else `text`."
    )
    thinking: bool = Field(False, description="The chat template's `enable_thinking`.")
    max_turns: int | None = Field(None, ge=1, description="Unset: the benchmark's own limit.")
    max_reply_tokens: int = Field(1024, ge=1, description="A longer reply ends the episode.")
    max_context: int = Field(40_960, ge=2, description="Never more than the model's own limit.")
    concurrency: int = Field(16, ge=1, description="Episodes in flight, each with its KV cache.")


class Agent:
    def __init__(self, env: Environment, chat: Chat, settings: AgentSettings) -> None:
        self.env = env
        self.chat = chat
        self.settings = settings
        if settings.format == "tools" and not chat.supports_tools:
            raise HarnessError(
                "The model's chat template has no JSON tool calls. Set agent.format=text."
            )
        uses_tools = chat.supports_tools and settings.format != "text"
        self.format: ActionFormat = ToolCalls() if uses_tools else PlainText()
        self.max_turns = settings.max_turns or env.max_turns

    async def run_all(
        self,
        briefs: Sequence[Brief],
        seeds: Sequence[int],
        sampler: Sampler,
        adapter: AdapterVersion | None,
        temperature: float = 1.0,
        on_episode: Callable[[], None] = lambda: None,
    ) -> list[Episode]:
        """The episodes, in the order of their briefs."""
        waiting = enumerate(zip(briefs, seeds, strict=True))
        finished: dict[int, Episode] = {}

        async def work() -> None:
            for index, (brief, seed) in waiting:
                finished[index] = await self.run(brief, seed, sampler, adapter, temperature)
                on_episode()

        limit = min(self.settings.concurrency, self.env.max_sessions or len(briefs))
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(limit):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [finished[index] for index in range(len(briefs))]

    async def replay(self, script: Script) -> Episode:
        """The episode in which the agent makes exactly these calls."""
        replies = (self.format.write(call, self._tools(script.brief)) for call in script.calls)
        tokens = ([*self.chat.encode(reply), self.chat.end_of_turn] for reply in replies)
        return await self.run(script.brief, 0, ScriptedSampler(tokens), None)

    async def run(
        self,
        brief: Brief,
        seed: int,
        sampler: Sampler,
        adapter: AdapterVersion | None,
        temperature: float = 1.0,
    ) -> Episode:
        session = await self.env.open(brief.task, hidden=brief.hidden)
        request = Request(object(), (), adapter, seed, 0, self.chat.stop_tokens, temperature)
        try:
            episode = await self._begin(brief, session)
            episode.stop = await self._converse(episode, brief, session, sampler, request)
            return episode
        finally:
            sampler.release(request.episode)
            await session.close()

    async def _begin(self, brief: Brief, session: Session) -> Episode:
        prompts, tools = self.env.prompts, self._tools(brief)
        system = [brief.system or prompts.solver, session.manual, self.format.instructions(tools)]
        parts = [session.opening]
        if brief.goal is not None:
            parts.append(prompts.goal.format(goal=brief.goal))
        if brief.plan:
            parts.append(prompts.plan.format(actions="; ".join(brief.plan)))
        opening = "\n\n".join(parts)
        declared = tools if self.format.uses_template_tools else ()
        prompt = self.chat.opening("\n".join(system), opening, declared)
        return Episode(brief.task, opening, prompt, await session.state() if brief.hidden else None)

    async def _converse(
        self, episode: Episode, brief: Brief, session: Session, sampler: Sampler, request: Request
    ) -> StopReason:
        tools = self._tools(brief)
        role = "tool" if self.format.uses_template_tools else "user"
        shown: Sequence[int] = ()
        for turns_left in reversed(range(min(brief.max_turns or self.max_turns, self.max_turns))):
            room = (
                self.settings.max_context - len(episode.prompt) - len(episode.tokens) - len(shown)
            )
            if room < 1:
                return StopReason.CONTEXT_LIMIT
            episode.tokens += shown
            limit = min(room, self.settings.max_reply_tokens)
            sample = await sampler.sample(
                request._replace(
                    tokens=episode.prompt + episode.tokens,
                    seed=derive_seed(request.seed, len(episode.turns)),
                    max_tokens=limit,
                )
            )
            episode.sampled += range(len(episode.tokens), len(episode.tokens) + len(sample.tokens))
            episode.tokens += sample.tokens
            episode.logprobs += sample.logprobs
            if not sample.finished:
                state = episode.turns[-1].state if episode.turns else episode.start
                episode.turns.append(
                    Turn(self.chat.decode(tuple(sample.tokens)), None, "", False, state)
                )
                cramped = limit < self.settings.max_reply_tokens
                return StopReason.CONTEXT_LIMIT if cramped else StopReason.TOKEN_LIMIT

            reply = self.chat.decode(tuple(sample.tokens[:-1]))
            call = self.format.parse(reply, tools)
            observation = await self._respond(call, tools, session)
            text = observation.text
            if brief.reminder and turns_left <= REMINDER_TURNS:
                text += f"\n{brief.reminder}"
            state = await session.state() if brief.hidden else None
            episode.turns.append(Turn(reply, call, text, observation.valid, state))

            if observation.success or (
                observation.valid and brief.until and brief.until(episode.start, state)
            ):
                return StopReason.SUCCESS
            if observation.done:
                declared = call is not None and call.tool != self.env.action.name
                return StopReason.DECLARED if declared else StopReason.ENVIRONMENT
            shown = self.chat.after_reply(sample.tokens[-1], text, role)
        return StopReason.TURN_LIMIT

    async def _respond(self, call: Call | None, tools: Tools, session: Session) -> Observation:
        if call is None:
            correction = f"That reply could not be read. {self.format.instructions(tools)}"
            return Observation(correction, valid=False)
        if call.tool == self.env.action.name:
            return await session.step(call.argument)
        (tool,) = (tool for tool in tools if tool.name == call.tool)
        return Observation(tool.reply, done=tool.ends_episode, valid=False)

    def _tools(self, brief: Brief) -> Tools:
        return (self.env.action, *brief.tools)
