"""The loaded parts of a run: model, adapters, sampler, agent, learner and training data."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property

from harness.core.run_folder import RunFolder
from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.data import TrainingData
from harness.experiment.learners import load_learner
from harness.experiment.nano import locate_model
from harness.experiment.vllm_sampling import open_vllm
from harness.models.adapters import Adapters
from harness.models.chat import Chat
from harness.models.loading import end_tokens, load_model, load_tokenizer
from harness.rollout.agent import Agent
from harness.rollout.loop import Policy
from harness.sampling.base import Sampler
from harness.sampling.embedded import EmbeddedSampler
from harness.sampling.vllm.sampler import VllmSampler
from harness.training.learner import Learner


class Runtime:
    def __init__(self, config: Config, env: Environment) -> None:
        self.config = config
        self._model = model = locate_model(config.model, env)
        chat = Chat(load_tokenizer(model), config.agent.thinking, end_tokens(model))
        shape = load_model(
            model, config.device, config.dtype, values=False
        ).config.get_text_config()
        limit = getattr(shape, "max_position_embeddings", None) or config.agent.max_context
        context = min(config.agent.max_context, limit)
        self.agent = Agent(env, chat, config.resolved_protocol().with_agent(max_context=context))
        self._vllm: VllmSampler | None = None

    @cached_property
    def learner(self) -> Learner:
        """Loaded on demand, since vLLM scores a bare model without it."""
        learner = load_learner(self.config, self._model)
        if start := self.config.start():
            learner.restart(start.adapter)
        return learner

    @property
    def adapters(self) -> Adapters:
        return self.learner.adapters

    @cached_property
    def sampler(self) -> Sampler:
        """Within `sampling`, the one that the settings choose."""
        return self._embedded()

    @cached_property
    def data(self) -> TrainingData:
        return TrainingData(self.agent)

    @asynccontextmanager
    async def sampling(self, folder: RunFolder) -> AsyncIterator[None]:
        config = self.config
        if config.sampler.engine == "embedded":
            self.sampler = self._embedded()  # or a step would be charged for loading
            yield
            return
        learner = self.learner if config.stages or config.start_from else None
        async with open_vllm(config, self._model, self.agent, learner, folder) as vllm:
            self.sampler = self._vllm = vllm
            yield

    def policy(self, adapter: str | None, *, evaluating: bool = False) -> Policy:
        version = None if adapter is None else self.adapters.current(adapter)
        sampling = self.agent.protocol.sampling if evaluating else None
        return self.agent.policy(self.sampler, version, sampling)

    def make_room(self) -> None:
        """For an update. vLLM wakes at its next request."""
        if self._vllm:
            self._vllm.sleep()

    def _embedded(self) -> EmbeddedSampler:
        return EmbeddedSampler(self.adapters, self.config.sampler.cache_gib)
