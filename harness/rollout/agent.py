"""The agent loop over a local model: tokens in, tokens out."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.types import AdapterVersion, Brief, Episode, Scene, StopReason, Turn, Window
from harness.envs.base import Environment, Script
from harness.models.chat import Chat
from harness.rollout.loop import AgentLoop, Policy, Replies, Reply
from harness.rollout.protocol import Protocol
from harness.rollout.reader import Move
from harness.rollout.tool_calls import Tools
from harness.sampling.base import Request, Sample, Sampler, Sampling, ScriptedSampler


class Agent(AgentLoop):
    def __init__(self, env: Environment, chat: Chat, protocol: Protocol) -> None:
        if protocol.agent.format == "tools" and not chat.supports_tools:
            raise HarnessError(
                "The model's chat template has no JSON tool calls. Set agent.format=text."
            )
        super().__init__(env, protocol, "tools" if chat.supports_tools else "text")
        self.chat = chat

    def policy(
        self,
        sampler: Sampler,
        adapter: AdapterVersion | None = None,
        sampling: Sampling | None = None,
    ) -> Policy:
        return partial(self._replies, sampler, adapter, sampling or Sampling())

    async def replay(self, script: Script) -> Episode:
        """The episode in which the agent makes exactly these calls."""
        return await self.demonstrate(script.brief, map(Move, script.calls))

    async def demonstrate(self, brief: Brief, moves: Iterable[Move]) -> Episode:
        """The same with words around the calls, as this model's template has them."""
        replies = (self._write(move, self.tools(brief)) for move in moves)
        tokens = ([*self.chat.encode(reply), self.chat.end_of_turn] for reply in replies)
        allowed = takewhile(lambda reply: len(reply) <= self.settings.max_reply_tokens, tokens)
        return await self.run(brief, 0, self.policy(ScriptedSampler(allowed)))

    def retell(self, episode: Episode, scene: Scene, tools: Tools) -> None:
        """Give each window, to train under, the prompt that it would have had in this scene."""
        episode.windows = [
            window._replace(training_prompt=self._prompt(scene, episode.turns[:number], tools))
            for number, window in enumerate(episode.windows)
        ]

    def _write(self, move: Move, tools: Tools) -> str:
        thinks, words = self.chat.thinks, f"{move.reasoning}\n{move.remark}".strip()
        spoken = move.remark if thinks else words
        call = move.call._replace(argument=self.chat.defuse(move.call.argument))
        reply = self.write(call, tools, self.chat.defuse(spoken))
        if thinks and reply.startswith("<think>"):  # the form's thought is the model's own
            return self.chat.thought(words) + self.write(call, tools)
        return self.chat.thought(move.reasoning) + reply if thinks else reply

    async def _replies(
        self,
        sampler: Sampler,
        adapter: AdapterVersion | None,
        sampling: Sampling,
        episode: Episode,
        tools: Tools,
        seed: int,
    ) -> Replies:
        """Keeps in the episode the very ids that are sampled and shown."""
        chat, settings, key = self.chat, self.settings, object()
        enough = self._ends_action if settings.stop_after_action else None
        episode.prompt = prompt = self._prompt(episode.scene, (), tools)
        try:
            while len(prompt) < settings.max_context:
                limit = min(settings.max_context - len(prompt), settings.max_reply_tokens)
                turn_seed = derive_seed(seed, len(episode.turns))
                asked = Request(
                    key, prompt, adapter, turn_seed, limit, chat.stop_tokens, *sampling, enough
                )
                sample = self._shortened(await sampler.sample(asked))
                self._keep(episode, prompt, sample)
                yield self._reply(sample, limit)
                if settings.appends:
                    shown = self.view.shown(episode.scene, episode.turns, tools)
                    bridge = chat.after_reply(sample.tokens[-1], shown, self.view.observer)
                    prompt = [*prompt, *sample.tokens, *bridge]
                else:
                    prompt = self._prompt(episode.scene, episode.turns, tools)
        finally:
            sampler.release(key)

    def _prompt(self, scene: Scene, turns: Sequence[Turn], tools: Tools) -> list[int]:
        declared = tools if self.format.uses_template_tools else ()
        return self.chat.prompt(self.view.messages(scene, turns, tools), declared)

    def _ends_action(self, tokens: Sequence[int]) -> bool:
        if "\n" not in self.chat.decode((tokens[-1],)):
            return False
        text = self.chat.decode(tuple(tokens))
        return bool(self.up_to_action(text)) and ("</think>" in text or not self.chat.thinks)

    def _shortened(self, sample: Sample) -> Sample:
        """As it would be if the sampler had stopped after the action."""
        if self.settings.stop_after_action:
            for length in range(1, len(sample.tokens)):
                if self._ends_action(sample.tokens[:length]):
                    return Sample(sample.tokens[:length], sample.logprobs[:length], finished=False)
        return sample

    def _keep(self, episode: Episode, prompt: list[int], sample: Sample) -> None:
        if self.settings.appends:
            episode.tokens += prompt[len(episode.prompt) + len(episode.tokens) :]
        elif sample.tokens:
            episode.windows.append(Window(prompt, sample.tokens))
        episode.sampled += range(len(episode.tokens), len(episode.tokens) + len(sample.tokens))
        episode.tokens += sample.tokens
        episode.logprobs += sample.logprobs

    def _reply(self, sample: Sample, limit: int) -> Reply:
        if sample.finished:
            return Reply(self.chat.decode(tuple(sample.tokens[:-1])))
        text = self.chat.decode(tuple(sample.tokens))
        if sample.tokens and self._ends_action(sample.tokens):
            return Reply(text)
        if limit < self.settings.max_reply_tokens:
            return Reply(text, StopReason.CONTEXT_LIMIT)
        # Without a token, it is a script that has run out.
        return self.cut_off(text) if sample.tokens else Reply(text, StopReason.TOKEN_LIMIT)
