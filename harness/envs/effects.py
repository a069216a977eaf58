"""Matching and reading checkpoints whose effects are facts about interchangeable things."""

import re
from collections.abc import Callable, Hashable, Sequence

from harness.core.types import Checkpoint, Effect


def assignable(candidates: Sequence[Sequence[Hashable]]) -> bool:
    """Whether each effect can be given a thing of its own (bipartite matching)."""
    owner: dict[Hashable, int] = {}

    def assign(effect: int, tried: set[Hashable]) -> bool:
        for thing in candidates[effect]:
            if thing not in tried:
                tried.add(thing)
                if thing not in owner or assign(owner[thing], tried):
                    owner[thing] = effect
                    return True
        return False

    return all(assign(effect, set()) for effect in range(len(candidates)))


def read_written_task(
    text: str, spell: Callable[[str, list[str]], Effect | None]
) -> tuple[str, Checkpoint | None]:
    """From "Do it. Ends with: thing (fact, fact); ...". `spell` knows the names and the facts."""
    description, *conditions = re.split(r"(?i)ends with:", text)
    parts = conditions[0].lower().strip(" .").split(";") if len(conditions) == 1 else [""]
    effects = []
    for part in parts:
        name, _, facts = part.strip().removesuffix(")").partition("(")
        if not (effect := spell(name, [fact.strip() for fact in facts.split(",")])):
            return description.strip(), None
        effects.append(effect)
    return description.strip(), tuple(sorted(effects))
