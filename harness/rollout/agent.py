"""The agent loop over a local model: tokens in, tokens out."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.types import AdapterVersion, Brief, Episode, StopReason
from harness.envs.base import Environment, Script
from harness.models.chat import Chat
from harness.rollout.formats import PlainText, ToolCalls, Tools
from harness.rollout.loop import AgentLoop, AgentSettings, Policy, Replies, Reply
from harness.rollout.messages import Move
from harness.sampling.base import Request, Sampler, ScriptedSampler


class Agent(AgentLoop):
    def __init__(self, env: Environment, chat: Chat, settings: AgentSettings) -> None:
        if settings.format == "tools" and not chat.supports_tools:
            raise HarnessError(
                "The model's chat template has no JSON tool calls. Set agent.format=text."
            )
        uses_tools = chat.supports_tools and settings.format != "text"
        super().__init__(env, ToolCalls() if uses_tools else PlainText(), settings)
        self.chat = chat

    def policy(
        self, sampler: Sampler, adapter: AdapterVersion | None = None, temperature: float = 1.0
    ) -> Policy:
        return partial(self._replies, sampler, adapter, temperature)

    async def replay(self, script: Script) -> Episode:
        """The episode in which the agent makes exactly these calls."""
        return await self.demonstrate(script.brief, map(Move, script.calls))

    async def demonstrate(self, brief: Brief, moves: Iterable[Move]) -> Episode:
        """The same with words around the calls, as this model's template has them."""
        replies = (self._write(move, self.tools(brief)) for move in moves)
        tokens = ([*self.chat.encode(reply), self.chat.end_of_turn] for reply in replies)
        allowed = takewhile(lambda reply: len(reply) <= self.settings.max_reply_tokens, tokens)
        return await self.run(brief, 0, self.policy(ScriptedSampler(allowed)))

    def _write(self, move: Move, tools: Tools) -> str:
        thinks = self.chat.thinks
        spoken = move.remark if thinks else f"{move.reasoning}\n{move.remark}".strip()
        call = move.call._replace(argument=self.chat.defuse(move.call.argument))
        reply = self.format.write(call, tools, self.chat.defuse(spoken))
        return self.chat.thought(move.reasoning) + reply if thinks else reply

    async def _replies(
        self,
        sampler: Sampler,
        adapter: AdapterVersion | None,
        temperature: float,
        episode: Episode,
        tools: Tools,
        seed: int,
    ) -> Replies:
        """Appends to the episode the very ids that are sampled and shown."""
        chat, settings, key = self.chat, self.settings, object()
        role, declared = ("tool", tools) if self.format.uses_template_tools else ("user", ())
        episode.prompt = chat.opening(episode.system, episode.opening, declared)
        room = settings.max_context - len(episode.prompt)
        shown: Sequence[int] = ()
        try:
            while len(episode.tokens) + len(shown) < room:
                episode.tokens += shown
                start = len(episode.tokens)
                limit = min(room - start, settings.max_reply_tokens)
                history = episode.prompt + episode.tokens
                turn_seed = derive_seed(seed, len(episode.turns))
                sample = await sampler.sample(
                    Request(key, history, adapter, turn_seed, limit, chat.stop_tokens, temperature)
                )
                episode.sampled += range(start, start + len(sample.tokens))
                episode.tokens += sample.tokens
                episode.logprobs += sample.logprobs
                if not sample.finished:
                    cramped = limit < settings.max_reply_tokens
                    reason = StopReason.CONTEXT_LIMIT if cramped else StopReason.TOKEN_LIMIT
                    yield Reply(chat.decode(tuple(sample.tokens)), reason)
                    return
                yield Reply(chat.decode(tuple(sample.tokens[:-1])))
                shown = chat.after_reply(sample.tokens[-1], episode.turns[-1].observation, role)
        finally:
            sampler.release(key)
