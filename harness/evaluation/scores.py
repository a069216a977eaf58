"""One method's complete grid of results, and the other outcomes that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb

from harness.core.errors import HarnessError
from harness.core.types import Task

type Grid = NDArray[np.float64]
"""[seeds, tasks, samples]"""

BASE = "base"
"""The untrained model. Its seeds are only further samples."""
UNRECORDED = "do not record a protocol, so nothing shows that it is the same."


@dataclass(frozen=True)
class Scores:
    method: str
    env: str
    split: str
    model: str
    protocol: str
    """Like the model, it may be empty in a file from another tool."""
    seeds: Sequence[str]
    tasks: Sequence[Task]
    """Sorted by id."""
    success: Grid
    """The outcome that statistics are taken of, from 0 to 1."""
    score: Grid | None = None
    """The benchmark's partial score, where it has one."""
    turns: Grid | None = None
    cut_short: int = 0
    """Episodes that a limit on tokens ended."""
    invalid_actions: Grid | None = None
    protocol_name: str = ""

    @property
    def invalid_share(self) -> float | None:
        """Of all turns, in percent: those that were unreadable or not carried out."""
        if self.invalid_actions is None or self.turns is None:
            return None
        return float(100 * self.invalid_actions.sum() / max(self.turns.sum(), 1))

    @property
    def has_scenarios(self) -> bool:
        return all(task.scenario for task in self.tasks)

    def where(self, keep: Callable[[Task], bool]) -> "Scores":
        """Of some tasks only; there must be at least one."""
        kept = [index for index, task in enumerate(self.tasks) if keep(task)]
        return replace(self._of(self.success[:, kept]), tasks=[self.tasks[n] for n in kept])

    def pass_at(self, k: int) -> "Scores":
        """The chance that any of `k` samples succeeds, estimated without bias from all of them."""
        samples = self.success.shape[2]
        failures = samples - self.success.sum(axis=2, keepdims=True)
        return self._of(1 - comb(failures, k) / comb(samples, k))

    def whole_scenarios(self) -> "Scores | None":
        """Whether all of a scenario's tasks succeed within one pass: AppWorld's SGC."""
        if not self.has_scenarios:
            return None
        members = defaultdict(list)
        for index, task in enumerate(self.tasks):
            members[task.scenario].append(index)
        names = sorted(members)
        whole = np.stack([self.success[:, members[name]].min(axis=1) for name in names], axis=1)
        tasks = [Task(name, self.split, "", scenario=name) for name in names]
        return replace(self._of(whole), tasks=tasks)

    def partial_credit(self) -> "Scores | None":
        """A negative score counts as 0."""
        return None if self.score is None else self._of(self.score.clip(min=0) / 100)

    def within_turns(self, budget: int) -> "Scores | None":
        """What a lower turn limit would have given, as the agent is not told the limit."""
        return None if self.turns is None else self._of(self.success * (self.turns <= budget))

    def _of(self, outcome: Grid) -> "Scores":
        return replace(self, success=outcome, score=None, turns=None, invalid_actions=None)


def require_comparable(first: Scores, second: Scores) -> None:
    names = " and ".join(dict.fromkeys([first.method, second.method]))
    sides = f"The scores of {names} are not comparable"
    for field in ("env", "split"):
        if (ours := getattr(first, field)) != (theirs := getattr(second, field)):
            raise HarnessError(f"{sides}: the {field} is {ours!r} against {theirs!r}.")
    if first.protocol and second.protocol and first.protocol != second.protocol:
        ours, theirs = (
            " ".join(term for term in own.split() if term not in other.split())
            for own, other in [(first.protocol, second.protocol), (second.protocol, first.protocol)]
        )
        named = [side.protocol_name for side in (first, second)]
        which = " ({} against {})".format(*named) if all(named) and len(set(named)) > 1 else ""
        raise HarnessError(f"{sides}: the protocol{which} has {ours!r} against {theirs!r}.")
    if unshared := sorted({t.id for t in first.tasks} ^ {t.id for t in second.tasks}):
        raise HarnessError(
            f"{sides}: {len(unshared)} tasks are on one side only, such as {unshared[0]}."
        )


def join_seeds(parts: Sequence[Scores]) -> Scores:
    """One method's runs as one grid. A seed that comes twice counts once."""
    first = parts[0]
    found: dict[str, tuple[Scores, int]] = {}
    cut_short = 0
    for part in parts:
        require_comparable(first, part)
        if (ours := first.success.shape[2]) != (theirs := part.success.shape[2]):
            raise HarnessError(
                f"{first.method} has {ours} samples a task with seed {first.seeds[0]}, "
                f"and {theirs} with seed {part.seeds[0]}."
            )
        cut_short += part.cut_short if found.keys().isdisjoint(part.seeds) else 0
        for index, seed in enumerate(part.seeds):
            earlier, at = found.setdefault(seed, (part, index))
            if first.method != BASE and (earlier.success[at] != part.success[index]).any():
                raise HarnessError(
                    f"{first.method} on {first.env} has two different results for seed {seed}. "
                    "Give only one of them."
                )
    seeds = sorted(found, key=natural_order)

    def stack(name: str) -> Grid | None:
        if any(getattr(part, name) is None for part in parts):
            return None
        return np.stack([getattr(part, name)[at] for part, at in map(found.__getitem__, seeds)])

    success = stack("success")
    assert success is not None
    return replace(
        first,
        seeds=seeds,
        success=success,
        score=stack("score"),
        turns=stack("turns"),
        invalid_actions=stack("invalid_actions"),
        cut_short=cut_short,
    )


def natural_order(label: str) -> tuple[int, str]:
    """Seed 2 comes before seed 10."""
    return len(label), label
