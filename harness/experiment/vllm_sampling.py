"""Starts a run's vLLM, and checks that it computes what the learner does."""

import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import fmean

from harness.core.errors import HarnessError
from harness.core.files import PARTIAL_PREFIX
from harness.core.run_folder import RunFolder
from harness.experiment.config import Config
from harness.rollout.agent import Agent
from harness.sampling.vllm.launch import Launch, Lora
from harness.sampling.vllm.sampler import VllmSampler, start_sampler
from harness.training.learner import Learner
from harness.training.packing import Example

PROBE_TOKENS = 96
_PROBE_TEXT = (
    "You are in the middle of a room. Looking quickly around you, you see a cabinet 2, a "
    "countertop 1, a fridge 1 and a sinkbasin 1. Your task is to: put a clean mug in the cabinet. "
    "The mug may be on the countertop, so go there first, take it, and rinse it before you put it "
    "away. If it is not there, open the fridge and look inside."
)


@asynccontextmanager
async def open_vllm(
    config: Config, model: Path, agent: Agent, learner: Learner | None, run: RunFolder
) -> AsyncIterator[VllmSampler]:
    """Without a learner it serves the bare model."""
    # Adapters pass through the run's folder, which servers on other machines can share.
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=run.path.resolve()) as staging:
        tokens = list(agent.chat.encode(_PROBE_TEXT))[:PROBE_TOKENS]
        probe = _Probe(learner, tokens, Path(staging, "probe")) if learner else None
        launch = Launch(
            config.sampler,
            config.model,
            model,
            config.device,
            config.dtype,
            max(agent.settings.max_context, PROBE_TOKENS + 1),
            probe.lora if probe else None,
        )
        async with start_sampler(launch, learner, Path(staging)) as sampler:
            if probe:
                probe.check(sampler)
            yield sampler


class _Probe:
    """A young adapter is too near the base for a step's gap to show that it is ignored."""

    def __init__(self, learner: Learner, tokens: list[int], folder: Path) -> None:
        self._tokens, self._folder = tokens, folder
        self._tolerance = learner.settings.max_logprob_gap
        examples = [Example(tokens, list(range(1, len(tokens))))]
        self._base: list[float] = learner.logprobs(None, examples)[0].tolist()
        self._adapted: list[float] = learner.probe(folder, examples)[0].tolist()
        stored = json.loads((folder / "adapter_config.json").read_bytes())
        layers = {path.rpartition(".")[2] for path in stored["target_modules"]}
        self.lora = Lora(stored["r"], sorted(layers))

    def check(self, sampler: VllmSampler) -> None:
        for replica, found in sampler.score(self._tokens, None).items():
            if not (gap := _gap(found, self._base)) <= self._tolerance:
                raise HarnessError(
                    f"{replica} does not compute the learner's model: their log-probabilities "
                    f"differ by {gap:.2f} a token, which is over learner.max_logprob_gap."
                )
        effect = _gap(self._adapted, self._base)
        for replica, found in sampler.score(self._tokens, self._folder).items():
            if not (gap := _gap(found, self._adapted)) <= max(self._tolerance, effect / 4):
                raise HarnessError(
                    f"{replica} does not apply adapters as the learner does: under one that moves "
                    f"log-probabilities by {effect:.2f} a token, the two differ by {gap:.2f}."
                )


def _gap(ours: list[float], theirs: list[float]) -> float:
    return fmean(abs(a - b) for a, b in zip(ours, theirs, strict=True))
