"""The 30 tasks, and the official splits of their variations."""

from functools import cache

from harness.core.types import Task
from harness.envs.base import Splits

SPLITS = Splits("train", "dev", "test")
ETO = "test_eto"
"""Song et al.'s 211 episodes: the first ten test variations of 24 tasks."""

VARIATIONS = {
    "boil": 30,
    "change-the-state-of-matter-of": 30,
    "chemistry-mix": 32,
    "chemistry-mix-paint-secondary-color": 36,
    "chemistry-mix-paint-tertiary-color": 36,
    "find-animal": 300,
    "find-living-thing": 300,
    "find-non-living-thing": 300,
    "find-plant": 300,
    "freeze": 30,
    "grow-fruit": 126,
    "grow-plant": 126,
    "identify-life-stages-1": 14,
    "identify-life-stages-2": 10,
    "inclined-plane-determine-angle": 168,
    "inclined-plane-friction-named-surfaces": 1386,
    "inclined-plane-friction-unnamed-surfaces": 162,
    "lifespan-longest-lived": 125,
    "lifespan-longest-lived-then-shortest-lived": 125,
    "lifespan-shortest-lived": 125,
    "measure-melting-point-known-substance": 436,
    "measure-melting-point-unknown-substance": 300,
    "melt": 30,
    "mendelian-genetics-known-plant": 120,
    "mendelian-genetics-unknown-plant": 480,
    "power-component": 20,
    "power-component-renewable-vs-nonrenewable-energy": 20,
    "test-conductivity": 900,
    "test-conductivity-of-unknown-substances": 600,
    "use-thermometer": 540,
}
_NOT_IN_ETO = ("inclined-plane", "mendelian", "measure-melting-point-unknown")
ETO_TASKS = tuple(name for name in VARIATIONS if not name.startswith(_NOT_IN_ETO))


def variations(name: str, split: str) -> range:
    quarter = VARIATIONS[name] // 4
    test = range(3 * quarter, VARIATIONS[name])
    splits = (range(2 * quarter), range(2 * quarter, 3 * quarter), test)
    if split == ETO:
        return test[: 10 if name in ETO_TASKS else 0]
    return splits[SPLITS.index(split)]


@cache
def list_tasks(split: str, eto_only: bool = False, most: int | None = None) -> tuple[Task, ...]:
    """`most` variations of each task, evenly spaced."""
    tasks: list[Task] = []
    for name in ETO_TASKS if eto_only else VARIATIONS:
        numbers = variations(name, split)
        count = min(most or len(numbers), len(numbers))
        spaced = (numbers[n * len(numbers) // count] for n in range(count))
        tasks += (Task(f"{name}/{number}", split, name) for number in spaced)
    return tuple(tasks)
