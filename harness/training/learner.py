"""Updates a named adapter from groups of rewarded episodes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from harness.core.errors import HarnessError
from harness.core.types import Episode, Group
from harness.models.adapters import Adapters
from harness.training import grpo
from harness.training.packing import Example, micro_batches, token_logprobs
from harness.training.settings import LearnerSettings

OPTIMIZER = "optimizer.safetensors"
PROBE_SHIFT = 0.5
"""How far a probe moves a token's log-probability, on average, at least."""
_PROBE = "throwaway-probe"


class _Item(NamedTuple):
    episode: Episode
    example: Example
    """Under the training prompt."""
    advantage: float
    weight: float
    """Of each token's objective, against the step's mean."""
    kl_weight: float


class Learner:
    def __init__(self, adapters: Adapters, settings: LearnerSettings) -> None:
        self.adapters = adapters
        self.settings = settings
        self._optimizers: dict[str, torch.optim.AdamW] = {}

    def restart(self, folder: Path) -> None:
        """Begin a stage at this adapter, which is also its KL reference."""
        self.adapters.restart(folder)
        self._optimizers.clear()

    def update(
        self, adapter: str, groups: Sequence[Group], dual_clip: float | None = None
    ) -> dict[str, float]:
        """One GRPO step. Gives its metrics; none if there was nothing to learn from."""
        metrics = self.accumulate_gradients(adapter, groups, dual_clip)
        if metrics.get("logprob_gap", 0) > self.settings.max_logprob_gap:
            raise HarnessError(
                f"The sampler's log-probabilities differ from the learner's by "
                f"{metrics['logprob_gap']:.2f} a token: it is not sampling this policy."
            )
        return metrics | self._step(adapter) if metrics else {}

    def imitate(self, adapter: str, episodes: Sequence[Episode]) -> dict[str, float]:
        """One step on the mean cross-entropy of the episodes' replies."""
        examples = [Example.of(e, e.training_prompt or e.prompt) for e in episodes if e.sampled]
        if not examples:
            return {}
        self.adapters.add(adapter)
        self.adapters.activate(adapter)
        trained = sum(len(example.trained) for example in examples)
        total = torch.zeros((), device=self.adapters.backbone.device)
        for batch in micro_batches(examples, self.settings.micro_batch_tokens):
            logprobs = token_logprobs(self.adapters.backbone, [examples[i] for i in batch])
            loss = -logprobs.sum() / trained
            loss.backward()
            total += loss.detach()
        return {"cross_entropy": float(total), "trained_tokens": trained} | self._step(adapter)

    def accumulate_gradients(
        self, adapter: str, groups: Sequence[Group], dual_clip: float | None = None
    ) -> dict[str, float]:
        """Backpropagate the mean loss over all sampled tokens, whatever the micro-batches."""
        settings = self.settings
        denominator = sum(len(episode.sampled) for group in groups for episode in group.episodes)
        items = [item for group in groups for item in self._items(group, denominator / len(groups))]
        if not items:
            return {}
        self.adapters.add(adapter)
        examples = [item.example for item in items]
        referenced = dict(enumerate(examples)) if settings.kl else {}
        references = self._frozen_logprobs(self.adapters.start, referenced)
        as_sampled = {
            index: Example.of(item.episode, item.episode.prompt)
            for index, item in enumerate(items)
            if item.episode.training_prompt
        }
        olds = self._frozen_logprobs(adapter, as_sampled)

        self.adapters.activate(adapter)
        totals = torch.zeros(3, device=self.adapters.backbone.device)
        for batch in micro_batches(examples, settings.micro_batch_tokens):
            logprobs = token_logprobs(self.adapters.backbone, [examples[i] for i in batch])
            lengths = [len(examples[i].trained) for i in batch]
            # Sampling is on-policy, so under an unchanged prompt the old policy is this one.
            now = dict(zip(batch, logprobs.detach().split(lengths), strict=True))
            old = torch.cat([olds.get(i, now[i]) for i in batch])
            sampler = old.new_tensor([p for i in batch for p in items[i].episode.logprobs])
            factors = [(items[i].advantage * items[i].weight, items[i].kl_weight) for i in batch]
            advantage, kl_weight = old.new_tensor(np.repeat(factors, lengths, axis=0)).T

            objective = grpo.surrogate(logprobs, old, advantage, settings.clip, dual_clip)
            objective = objective * grpo.mismatch_weight(old, sampler, settings.mismatch_cap)
            reference = torch.cat([references[i] for i in batch]) if settings.kl else logprobs
            kl = grpo.kl_estimate(logprobs, reference)
            loss = (settings.kl * (kl_weight * kl).sum() - objective.sum()) / denominator
            loss.backward()
            totals += torch.stack([loss, kl.sum(), (old - sampler).abs().sum()]).detach()
            for i in olds.keys() & now.keys():
                items[i].episode.log_ratio = float((now[i] - olds[i]).sum())

        trained = sum(len(example.trained) for example in examples)
        total_loss, total_kl, gap = totals.tolist()
        metrics = {"loss": total_loss, "logprob_gap": gap / trained, "trained_tokens": trained}
        return metrics | {"kl": total_kl / trained} if settings.kl else metrics

    def logprobs(self, adapter: str | None, examples: Sequence[Example]) -> list[Tensor]:
        """Of each example's trained tokens, on the CPU, as the sampler should give them."""
        current = self.adapters.current(adapter)
        found = self._frozen_logprobs(current.name if current else None, dict(enumerate(examples)))
        return [found[index].cpu() for index in range(len(examples))]

    def probe(self, folder: Path, examples: Sequence[Example]) -> list[Tensor]:
        """Save a throwaway adapter that clearly moves these log-probabilities, and give them."""
        base = torch.cat(self.logprobs(None, examples))
        self.adapters.add(_PROBE)
        try:
            generator = torch.Generator().manual_seed(0)
            ups = [p.data for path, p in self.adapters.parameters(_PROBE).items() if "_B." in path]
            scale = self.settings.rank**0.5 / self.settings.alpha / 128
            for weight in ups:
                weight.copy_(torch.randn(weight.shape, generator=generator) * scale)
            # No stronger than it must be, or it would magnify the sampler's rounding too.
            for _ in range(12):
                torch._foreach_mul_(ups, 2)
                found = self.logprobs(_PROBE, examples)
                if (torch.cat(found) - base).abs().mean() >= PROBE_SHIFT:
                    break
            self.adapters.save(_PROBE, folder)
        finally:
            self.adapters.remove(_PROBE)
        return found

    def release_memory(self) -> None:
        """Hand torch's cached GPU memory back, for a sampler on the same card."""
        torch.cuda.empty_cache()

    def save(self, folder: Path) -> None:
        """Each adapter with its optimizer's state, in a folder of its name."""
        for name in self.adapters.names:
            self.adapters.save(name, folder / name)
            state = self._optimizer(name).state_dict()["state"]
            tensors = {f"{i}/{key}": t for i, part in state.items() for key, t in part.items()}
            save_file(tensors, folder / name / OPTIMIZER)

    def load(self, folder: Path) -> None:
        for path in sorted(folder.glob(f"*/{OPTIMIZER}")):
            self.adapters.load(path.parent.name, path.parent)
            optimizer = self._optimizer(path.parent.name)
            state: dict[int, dict[str, Tensor]] = {}
            for name, tensor in load_file(path).items():
                index, key = name.split("/")
                state.setdefault(int(index), {})[key] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

    def _items(self, group: Group, mean_tokens: float) -> Iterator[_Item]:
        """Those of a group's episodes that have a gradient."""
        settings = self.settings
        tokens = sum(len(episode.sampled) for episode in group.episodes)
        if not tokens or (settings.skip_collapsed and group.collapsed):
            return
        weights = (1.0, 1.0)
        if settings.average == "group":
            weights = (mean_tokens / tokens, mean_tokens / len(group.episodes))
        for episode, advantage in zip(group.episodes, grpo.advantages(group.rewards), strict=True):
            if episode.sampled and (advantage or settings.kl):
                example = Example.of(episode, episode.training_prompt or episode.prompt)
                yield _Item(episode, example, advantage, *weights)

    def _step(self, adapter: str) -> dict[str, float]:
        optimizer = self._optimizer(adapter)
        parameters = self.adapters.parameters(adapter).values()
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.max_grad_norm)
        if not norm.isfinite():
            raise HarnessError("The gradient is not finite, so the step was not taken.")
        optimizer.step()
        optimizer.zero_grad()
        self.adapters.changed(adapter)
        return {"grad_norm": float(norm)}

    @torch.no_grad()
    def _frozen_logprobs(
        self, adapter: str | None, examples: dict[int, Example]
    ) -> dict[int, Tensor]:
        if examples:
            self.adapters.activate(adapter)
        keys, listed = list(examples), list(examples.values())
        found: dict[int, Tensor] = {}
        for batch in micro_batches(listed, self.settings.micro_batch_tokens):
            logprobs = token_logprobs(self.adapters.backbone, [listed[i] for i in batch])
            parts = logprobs.split([len(listed[i].trained) for i in batch])
            found |= {keys[i]: part for i, part in zip(batch, parts, strict=True)}
        return found

    def _optimizer(self, adapter: str) -> torch.optim.AdamW:
        if adapter not in self._optimizers:
            parameters = self.adapters.parameters(adapter).values()
            self._optimizers[adapter] = torch.optim.AdamW(
                parameters, self.settings.learning_rate, weight_decay=0.0, fused=True
            )
        return self._optimizers[adapter]
