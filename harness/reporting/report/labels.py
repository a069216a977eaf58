"""What a method's name says: `first+second`, `method:variant`, `method (setting=value)`."""

import re
from collections.abc import Iterable, Sequence

MOST_IN_A_FIGURE = 9


def canonical(label: str) -> str:
    return "+".join("sft+zero_rl" if part == "sft_rl" else part for part in label.split("+"))


def split_name(name: str) -> tuple[str, str]:
    """The label, and the settings that tell it from other runs of that label."""
    label, _, settings = name.partition(" (")
    return canonical(label), settings


def parent(name: str) -> str:
    """The label without its variants."""
    return canonical(re.sub(r":[^+]*", "", split_name(name)[0]))


def named(names: Iterable[str], label: str) -> list[str]:
    return [name for name in names if split_name(name)[0] == canonical(label)]


def counterparts(names: Iterable[str], label: str, of: str) -> list[str]:
    """Those with this label, and with the same settings as `of` if there are any such."""
    found = named(names, label)
    return [name for name in found if split_name(name)[1] == split_name(of)[1]] or found


def legible_groups(names: Sequence[str]) -> list[Sequence[str]]:
    """Too many for one figure are parted into the methods, and each method with its variants."""
    if len(names) <= MOST_IN_A_FIGURE:
        return [names]
    labels = {split_name(name)[0] for name in names}
    variants = [name for name in names if parent(name) in labels - {split_name(name)[0]}]
    groups = [[name for name in names if name not in variants]]
    for method in dict.fromkeys(map(parent, variants)):
        groups.append(named(names, method) + [name for name in variants if parent(name) == method])
    return [part for group in groups for part in even_parts(group, MOST_IN_A_FIGURE)]


def even_parts[T](items: Sequence[T], most: int) -> list[Sequence[T]]:
    count = -(-len(items) // most)
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]


def numbered[T](name: str, parts: Sequence[T]) -> list[tuple[str, T]]:
    """A file name for each part of a table or chart."""
    return [(name + f"-{n}" * (len(parts) > 1), part) for n, part in enumerate(parts, start=1)]
