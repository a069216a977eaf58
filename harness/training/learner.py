"""Updates a named adapter from groups of rewarded episodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import islice, zip_longest
from pathlib import Path
from typing import Concatenate, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from harness.core.errors import HarnessError
from harness.core.types import Episode, Group
from harness.models.adapters import Adapters
from harness.training import grpo
from harness.training.packing import Example, examples_of, micro_batches, token_logprobs
from harness.training.ranks import Announcement, Ranks
from harness.training.settings import LearnerSettings

OPTIMIZER = "optimizer.safetensors"
PROBE_SHIFT = 0.5
"""How far a probe moves a token's log-probability, on average, at least."""
_PROBE = "throwaway-probe"
_FILLER = Example([5, 6, 7], [2])
"""For the passes of a sharded rank that has run out of work."""


class _Item(NamedTuple):
    """All that a rank needs of an episode, or of one of its windows."""

    example: Example
    """Under the training prompt."""
    as_sampled: Example | None
    """Under the sampling prompt, if that is another."""
    sampler_logprobs: list[float]
    advantage: float
    weight: float
    """Of each token's objective, against the step's mean."""
    kl_weight: float


def _on_every_rank[**P, T](
    method: Callable[Concatenate["Learner", P], T],
) -> Callable[Concatenate["Learner", P], T]:
    """Such a method calls no other of its kind, and all the rest run on rank 0 alone."""

    @wraps(method)
    def announced(self: "Learner", /, *args: P.args, **kwargs: P.kwargs) -> T:
        self._ranks.announce(Announcement(method.__name__, args, kwargs))
        return method(self, *args, **kwargs)

    return announced


class Learner:
    def __init__(
        self,
        adapters: Adapters,
        settings: LearnerSettings,
        ranks: Ranks | None = None,
        *,
        sharded: bool = False,
    ) -> None:
        self.adapters = adapters
        self.settings = settings
        self._ranks = ranks or Ranks()
        self._sharded = sharded
        self._optimizers: dict[str, torch.optim.AdamW] = {}

    @_on_every_rank
    def restart(self, folder: Path) -> None:
        """Begin a stage at this adapter, which is also its KL reference."""
        with self._ranks.together():
            self.adapters.restart(folder)
        self._optimizers.clear()

    def update(
        self,
        adapter: str,
        groups: Sequence[Group],
        dual_clip: float | None = None,
        rate_share: float = 1.0,
    ) -> dict[str, float]:
        """One GRPO step. Gives its metrics; none if there was nothing to learn from."""
        metrics = self.accumulate_gradients(adapter, groups, dual_clip)
        if metrics.get("logprob_gap", 0) > self.settings.max_logprob_gap:
            raise HarnessError(
                f"The sampler's log-probabilities differ from the learner's by "
                f"{metrics['logprob_gap']:.2f} a token: it is not sampling this policy."
            )
        rate = rate_share * self.settings.learning_rate
        return metrics | self._step(adapter, rate) if metrics else {}

    def imitate(
        self, adapter: str, episodes: Sequence[Episode], rate_share: float = 1.0
    ) -> dict[str, float]:
        """One step on the mean cross-entropy of the episodes' replies."""
        examples = [example for e in episodes if e.sampled for example in examples_of(e)]
        if not examples:
            return {}
        rate = self.settings.imitation_learning_rate or self.settings.learning_rate
        return self._imitation_gradients(adapter, examples) | self._step(adapter, rate_share * rate)

    def accumulate_gradients(
        self, adapter: str, groups: Sequence[Group], dual_clip: float | None = None
    ) -> dict[str, float]:
        """Backpropagate the mean loss over all sampled tokens, whatever the batches and ranks."""
        denominator = sum(len(episode.sampled) for group in groups for episode in group.episodes)
        pairs = [pair for group in groups for pair in self._items(group, denominator / len(groups))]
        if not pairs:
            return {}
        items = [item for _, item in pairs]
        metrics, log_ratios = self._grpo_gradients(adapter, items, denominator, dual_clip)
        totals: defaultdict[int, float] = defaultdict(float)
        for (episode, item), log_ratio in zip(pairs, log_ratios, strict=True):
            if item.as_sampled:
                totals[id(episode)] += log_ratio
                episode.log_ratio = totals[id(episode)]
        return metrics

    def logprobs(self, adapter: str | None, examples: Sequence[Example]) -> list[Tensor]:
        """Of each example's trained tokens, on the CPU, as the sampler should give them."""
        current = self.adapters.current(adapter)
        return self._logprobs(current.name if current else None, examples)

    def probe(self, folder: Path, examples: Sequence[Example]) -> list[Tensor]:
        """Save a throwaway adapter that clearly moves these log-probabilities, and give them."""
        base = torch.cat(self.logprobs(None, examples))
        # No stronger than it must be, or it would magnify the sampler's rounding too.
        for strength in (2.0**power for power in range(-6, 6)):
            self._draw_probe(strength)
            found = self.logprobs(_PROBE, examples)
            if (torch.cat(found) - base).abs().mean() >= PROBE_SHIFT:
                break
        try:
            self.adapters.save(_PROBE, folder)
        finally:
            self._remove_probe()
        return found

    @_on_every_rank
    def release_memory(self) -> None:
        """Hand torch's cached GPU memory back, for a sampler on the same cards."""
        with self._ranks.together():
            torch.cuda.empty_cache()

    def save(self, folder: Path) -> None:
        """Each adapter with its optimizer's state, in a folder of its name."""
        for name in self.adapters.names:
            self.adapters.save(name, folder / name)
            state = self._optimizer(name).state_dict()["state"]
            tensors = {f"{i}/{key}": t for i, part in state.items() for key, t in part.items()}
            (folder / name / OPTIMIZER).write_bytes(save(tensors))

    def load(self, folder: Path) -> None:
        self._load(sorted(folder.glob(f"*/{OPTIMIZER}")))

    @_on_every_rank
    def _load(self, paths: Sequence[Path]) -> None:
        """Rank 0 lists the files, so that a rank which cannot see them fails."""
        with self._ranks.together():
            for path in paths:
                self.adapters.load(path.parent.name, path.parent)
                optimizer = self._optimizer(path.parent.name)
                state: dict[int, dict[str, Tensor]] = {}
                try:
                    for name, tensor in load_file(path).items():
                        index, key = name.split("/")
                        state.setdefault(int(index), {})[key] = tensor
                except (SafetensorError, ValueError) as error:
                    raise HarnessError(f"Cannot read {path}: {error}") from error
                optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

    def _items(self, group: Group, mean_tokens: float) -> Iterator[tuple[Episode, _Item]]:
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
                examples, logprobs = examples_of(episode), iter(episode.logprobs)
                others = examples_of(episode, as_sampled=True) if episode.training_prompt else []
                for example, as_sampled in zip_longest(examples, others):
                    own = list(islice(logprobs, len(example.trained)))
                    yield episode, _Item(example, as_sampled, own, advantage, *weights)

    @_on_every_rank
    def _grpo_gradients(
        self, adapter: str, items: Sequence[_Item], denominator: int, dual_clip: float | None
    ) -> tuple[dict[str, float], list[float]]:
        """Gives the metrics, and each item's log-ratio."""
        settings, device = self.settings, self.adapters.backbone.device
        self.adapters.add(adapter)
        examples = [item.example for item in items]
        references = self._frozen_logprobs(self.adapters.start, examples if settings.kl else [])
        guided = {i: item.as_sampled for i, item in enumerate(items) if item.as_sampled}
        olds = dict(zip(guided, self._frozen_logprobs(adapter, [*guided.values()]), strict=True))

        totals, log_ratios = torch.zeros(3, device=device), torch.zeros(len(items), device=device)
        for batch, logprobs in self._training_passes(adapter, examples):
            lengths = [len(examples[i].trained) for i in batch]
            # Sampling is on-policy, so under an unchanged prompt the old policy is this one.
            now = dict(zip(batch, logprobs.detach().split(lengths), strict=True))
            old = torch.cat([olds.get(i, now[i]) for i in batch])
            sampler = old.new_tensor([p for i in batch for p in items[i].sampler_logprobs])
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
                log_ratios[i] = (now[i] - olds[i]).sum()

        trained = sum(len(example.trained) for example in examples)
        total_loss, total_kl, gap = self._ranks.sum(totals).tolist()
        metrics = {"loss": total_loss, "logprob_gap": gap / trained, "trained_tokens": trained}
        metrics |= {"kl": total_kl / trained} if settings.kl else {}
        return metrics, self._ranks.sum(log_ratios).tolist()

    @_on_every_rank
    def _imitation_gradients(self, adapter: str, examples: Sequence[Example]) -> dict[str, float]:
        self.adapters.add(adapter)
        trained = sum(len(example.trained) for example in examples)
        total = torch.zeros((), device=self.adapters.backbone.device)
        for _, logprobs in self._training_passes(adapter, examples):
            loss = -logprobs.sum() / trained
            loss.backward()
            total += loss.detach()
        return {"cross_entropy": float(self._ranks.sum(total)), "trained_tokens": trained}

    @_on_every_rank
    def _step(self, adapter: str, learning_rate: float) -> dict[str, float]:
        optimizer = self._optimizer(adapter)
        optimizer.param_groups[0]["lr"] = learning_rate
        parameters = list(self.adapters.parameters(adapter).values())
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.max_grad_norm)
        if not norm.isfinite():
            raise HarnessError("The gradient is not finite, so the step was not taken.")
        optimizer.step()
        if not torch.nn.utils.get_total_norm(parameters).isfinite():
            raise HarnessError("A step left weights that are not finite. Lower the learning rate.")
        optimizer.zero_grad()
        self.adapters.changed(adapter)
        return {"grad_norm": float(norm)}

    @_on_every_rank
    def _logprobs(self, adapter: str | None, examples: Sequence[Example]) -> list[Tensor]:
        if adapter:  # rank 0 may have added it alone, to save it untrained
            self.adapters.add(adapter)
        return [part.cpu() for part in self._frozen_logprobs(adapter, examples)]

    @_on_every_rank
    def _draw_probe(self, strength: float) -> None:
        """At a strength of 1, a layer's adapter adds about as much as the layer was given."""
        self.adapters.add(_PROBE)
        generator = torch.Generator().manual_seed(0)
        scale = strength * self.settings.rank**0.5 / self.settings.alpha
        for path, weight in self.adapters.parameters(_PROBE).items():
            if ".lora_B." in path:
                weight.data.copy_(torch.randn(weight.shape, generator=generator) * scale)

    @_on_every_rank
    def _remove_probe(self) -> None:
        self.adapters.remove(_PROBE)

    @torch.no_grad()
    def _frozen_logprobs(self, adapter: str | None, examples: Sequence[Example]) -> list[Tensor]:
        """Each rank computes some, and gets them all."""
        if not examples:
            return []
        lengths = [len(example.trained) for example in examples]
        found = torch.zeros(sum(lengths), device=self.adapters.backbone.device)
        parts = found.split(lengths)
        for batch, logprobs in self._passes(adapter, examples):
            for i, part in zip(batch, logprobs.split([lengths[i] for i in batch]), strict=True):
                parts[i].copy_(part)
        self._ranks.sum(found)
        return list(parts)

    def _training_passes(
        self, adapter: str, examples: Sequence[Example]
    ) -> Iterator[tuple[list[int], Tensor]]:
        with self._ranks.summed_gradients(self.adapters.parameters(adapter).values()):
            yield from self._passes(adapter, examples)

    def _passes(
        self, adapter: str | None, examples: Sequence[Example]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """This rank's micro-batches, each with its log-probabilities."""
        backbone = self.adapters.backbone
        self.adapters.activate(adapter)
        # Sharded ranks gather each layer together, so all must run the base equally often;
        # and without flat rows it runs once for each example.
        budget = 0 if self._sharded and not backbone.flat else self.settings.micro_batch_tokens
        shares = micro_batches(examples, budget, self._ranks.size)
        own = shares[self._ranks.rank]
        for batch in own:
            yield batch, token_logprobs(backbone, [examples[i] for i in batch])
        for _ in range(len(own), max(map(len, shares)) if self._sharded else 0):
            nothing = 0 * token_logprobs(backbone, [_FILLER]).sum()
            if nothing.requires_grad:
                nothing.backward()

    def _optimizer(self, adapter: str) -> torch.optim.AdamW:
        if adapter not in self._optimizers:
            parameters = self.adapters.parameters(adapter).values()
            self._optimizers[adapter] = torch.optim.AdamW(
                parameters, self.settings.learning_rate, weight_decay=0.0, fused=True
            )
        return self._optimizers[adapter]
