"""The loaded parts of a run: model, adapters, sampler, agent and learner."""

from collections.abc import Callable, Sequence
from pathlib import Path

from harness.core.types import Brief, Episode, Task
from harness.envs.base import Environment
from harness.evaluation.protocol import grid
from harness.experiment.config import Config
from harness.models.adapters import Adapters
from harness.models.chat import Chat
from harness.models.loading import load_backbone, load_tokenizer
from harness.models.locate import NANO
from harness.rollout.agent import Agent
from harness.sampling.embedded import EmbeddedSampler
from harness.training.learner import Learner


class Runtime:
    def __init__(self, config: Config, env: Environment, model: Path) -> None:
        self.config = config
        chat = Chat(load_tokenizer(model), config.agent.thinking)
        backbone = load_backbone(model, config.device, config.dtype)
        if config.model != NANO:  # so that adapters name their base, not its place in a cache
            backbone.model.name_or_path = config.model
        context = min(config.agent.max_context, backbone.max_context or config.agent.max_context)
        self.agent = Agent(env, chat, config.agent.model_copy(update={"max_context": context}))
        self.adapters = Adapters(backbone, config.learner.rank, config.learner.alpha, config.seed)
        self.sampler = EmbeddedSampler(self.adapters)
        self.learner = Learner(self.adapters, config.learner)

    async def run(
        self,
        briefs: Sequence[Brief],
        seeds: Sequence[int],
        adapter: str | None,
        temperature: float = 1.0,
        on_episode: Callable[[], None] = lambda: None,
    ) -> list[Episode]:
        version = self.adapters.current(adapter)
        return await self.agent.run_all(
            briefs, seeds, self.sampler, version, temperature, on_episode
        )

    async def evaluate(
        self,
        tasks: Sequence[Task],
        samples: int,
        adapter: str | None,
        on_episode: Callable[[], None] = lambda: None,
    ) -> list[Episode]:
        briefs, seeds = grid(tasks, samples, self.config.seed)
        return await self.run(briefs, seeds, adapter, self.config.eval.temperature, on_episode)
