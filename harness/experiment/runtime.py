"""The loaded parts of a run: model, adapters, sampler, agent, learner and training data."""

from functools import cached_property

from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.data import TrainingData
from harness.experiment.nano import locate_model
from harness.models.adapters import Adapters
from harness.models.chat import Chat
from harness.models.loading import load_backbone, load_tokenizer
from harness.models.locate import NANO
from harness.rollout.agent import Agent
from harness.rollout.loop import Policy
from harness.sampling.embedded import EmbeddedSampler
from harness.training.learner import Learner


class Runtime:
    def __init__(self, config: Config, env: Environment) -> None:
        self.config = config
        model = locate_model(config.model, env)
        chat = Chat(load_tokenizer(model), config.agent.thinking)
        backbone = load_backbone(model, config.device, config.dtype)
        if config.model != NANO:  # so that adapters name their base, not its place in a cache
            backbone.model.name_or_path = config.model
        context = min(config.agent.max_context, backbone.max_context or config.agent.max_context)
        self.agent = Agent(env, chat, config.agent.model_copy(update={"max_context": context}))
        self.adapters = Adapters(backbone, config.learner.rank, config.learner.alpha, config.seed)
        self.sampler = EmbeddedSampler(self.adapters)
        self.learner = Learner(self.adapters, config.learner)
        if start := config.start():
            self.learner.restart(start.adapter)

    @cached_property
    def data(self) -> TrainingData:
        return TrainingData(self.agent)

    def policy(self, adapter: str | None, temperature: float = 1.0) -> Policy:
        return self.agent.policy(self.sampler, self.adapters.current(adapter), temperature)
