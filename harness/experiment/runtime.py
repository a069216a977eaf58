"""The loaded parts of a run: model, adapters, sampler, agent, learner and training data."""

from functools import cached_property

from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.data import TrainingData
from harness.experiment.learners import load_learner
from harness.experiment.nano import locate_model
from harness.models.chat import Chat
from harness.models.loading import load_tokenizer
from harness.rollout.agent import Agent
from harness.rollout.loop import Policy
from harness.sampling.embedded import EmbeddedSampler


class Runtime:
    def __init__(self, config: Config, env: Environment) -> None:
        self.config = config
        model = locate_model(config.model, env)
        chat = Chat(load_tokenizer(model), config.agent.thinking)
        self.learner = load_learner(config, model)
        self.adapters = self.learner.adapters
        backbone = self.adapters.backbone
        context = min(config.agent.max_context, backbone.max_context or config.agent.max_context)
        self.agent = Agent(env, chat, config.agent.model_copy(update={"max_context": context}))
        self.sampler = EmbeddedSampler(self.adapters)
        if start := config.start():
            self.learner.restart(start.adapter)

    @cached_property
    def data(self) -> TrainingData:
        return TrainingData(self.agent)

    def policy(self, adapter: str | None, temperature: float = 1.0) -> Policy:
        return self.agent.policy(self.sampler, self.adapters.current(adapter), temperature)
