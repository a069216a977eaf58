"""Keys and values kept between forward passes, in one slot for each live episode."""

import copy
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import Cache

from harness.models.attention import attend_suffix
from harness.models.backbone import Backbone
from harness.models.cpu_attention import visible
from harness.models.heap import trim_heap

LARGE_STORE_BYTES = 2**23


class Extension(NamedTuple):
    """New tokens for the sequence in a slot, which keeps its first `start` ones."""

    slot: int
    start: int
    tokens: Sequence[int]


class SlotCache(Protocol):
    def room(self, lengths: Sequence[int]) -> int:
        """The positions that sequences of these lengths take up."""

    def extend(self, extensions: Sequence[Extension]) -> Tensor:
        """The hidden state at the last token of each."""

    def copy(self, source: int, target: int, length: int) -> None: ...

    def fit(self, slots: int, positions: int, capacity: int) -> None:
        """Be ready to hold this much, without growing past `capacity` positions in all."""

    def clear(self) -> None: ...


class FlatCache:
    """Runs all new tokens, prompts and single decoded ones alike, in one forward pass."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._layers: list[list[Tensor]] = []
        """Keys and values of each layer: [slots, heads, positions, head size]."""

    def room(self, lengths: Sequence[int]) -> int:
        return _room_in_rows(lengths)

    def extend(self, extensions: Sequence[Extension]) -> Tensor:
        step = _Step(self._layers, extensions, self._backbone.device)
        return self._backbone.run_flat(step.tokens, step.positions, step)[step.last_rows]

    def copy(self, source: int, target: int, length: int) -> None:
        for layer in self._layers:
            _reserve(layer, target + 1, length)
            for store in layer:
                store[target, :, :length] = store[source, :, :length]

    def fit(self, slots: int, positions: int, capacity: int) -> None:
        for layer in self._layers:
            if (
                not _holds(layer, slots, positions)
                and prod(_grown(layer, slots, positions)) > capacity
            ):
                room = padded(positions)
                _resize(layer, max(slots, capacity // room), room)

    def clear(self) -> None:
        self._layers.clear()


class _Step:
    """The attention layout of one pass."""

    def __init__(
        self, layers: list[list[Tensor]], extensions: Sequence[Extension], device: torch.device
    ) -> None:
        self._layers = layers
        self._layer = 0
        self._masks: dict[int | None, Tensor] = {}
        tokens: list[int] = []
        positions: list[int] = []
        slots: list[int] = []
        for slot, start, new in extensions:
            tokens += new
            positions += range(start, start + len(new))
            slots += [slot] * len(new)
        self.tokens, self.positions, self._slots = torch.tensor([tokens, positions, slots]).to(
            device
        )
        ends = list(accumulate(len(extension.tokens) for extension in extensions))
        self.last_rows = torch.tensor(ends, device=device) - 1
        self._slot_count, self._length = max(slots) + 1, max(positions) + 1

        # Single tokens attend together, over a view of all slots: gathering theirs would copy the
        # cache. The rest attend one by one, each over just its own length.
        single = [end - 1 for end, e in zip(ends, extensions, strict=True) if len(e.tokens) == 1]
        together = 4 * len(single) >= self._slot_count
        self._together = torch.tensor(single, device=device) if together else None
        self._together_length = max((positions[row] + 1 for row in single), default=0)
        self._alone = [
            (slot, slice(end - len(new), end), start + len(new))
            for end, (slot, start, new) in zip(ends, extensions, strict=True)
            if len(new) > 1 or not together
        ]

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        keys, values = self._store(k, v)
        out = q.new_empty(*q.shape[:2], v.shape[-1])
        for slot, rows, length in self._alone:
            k, v = (store[slot, :, :length].transpose(0, 1) for store in (keys, values))
            out[rows] = attend_suffix(q[rows], k, v, scale, window)
        if self._together is not None:
            slots = self._slots[self._together]
            queries = q.new_zeros(self._slot_count, *q.shape[1:])
            queries[slots] = q[self._together]
            out[self._together] = self._attend_together(queries, keys, values, scale, window)[slots]
        return out

    def _attend_together(
        self, q: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """One query for each slot."""
        (count, _, size), heads, length = q.shape, keys.shape[1], self._together_length
        if window not in self._masks:
            positions = self.positions.new_zeros(count)
            positions[self._slots[self._together]] = self.positions[self._together]
            seen = visible(positions[:, None, None], length, window)
            self._masks[window] = torch.where(seen, 0.0, -torch.inf).to(q.dtype)
        # The query heads that share a key head pose as positions, so it is read once.
        q = q.view(count, heads, -1, size)
        parts = q, keys[:count, :, :length], values[:count, :, :length], self._masks[window]
        return scaled_dot_product_attention(*parts, scale=scale).flatten(1, 2)

    def _store(self, k: Tensor, v: Tensor) -> list[Tensor]:
        if self._layer == len(self._layers):
            self._layers.append([new.new_zeros(0, new.shape[1], 0, new.shape[2]) for new in (k, v)])
        layer = self._layers[self._layer]
        self._layer += 1
        _reserve(layer, self._slot_count, self._length)
        for store, new in zip(layer, (k, v), strict=True):
            store[self._slots, :, self.positions] = new
        return layer


def padded(positions: int) -> int:
    """With room to grow."""
    return positions + positions // 8 + 32


def _room_in_rows(lengths: Sequence[int]) -> int:
    return len(lengths) * padded(max(lengths))


def _holds(layer: list[Tensor], slots: int, positions: int) -> bool:
    return slots <= len(layer[0]) and positions <= layer[0].shape[2]


def _grown(layer: list[Tensor], slots: int, positions: int) -> tuple[int, int]:
    had_slots, _, had_positions, _ = layer[0].shape
    return (
        had_slots if slots <= had_slots else slots + slots // 4,
        had_positions if positions <= had_positions else padded(positions),
    )


def _reserve(layer: list[Tensor], slots: int, positions: int) -> None:
    if not _holds(layer, slots, positions):
        _resize(layer, *_grown(layer, slots, positions))


def _resize(layer: list[Tensor], slots: int, positions: int) -> None:
    for index, old in enumerate(layer):
        kept = old[:slots, :, :positions]
        layer[index] = old.new_zeros(slots, old.shape[1], positions, old.shape[-1])
        layer[index][: len(kept), :, : kept.shape[2]] = kept
    if layer[0].is_cpu and layer[0].nbytes > LARGE_STORE_BYTES:
        trim_heap()


class NativeCache:
    """The model's own cache, one sequence at a time, for models that cannot run flat."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._carried: dict[int, dict[str, Any]] = {}

    def room(self, lengths: Sequence[int]) -> int:
        return _room_in_rows(lengths)

    def extend(self, extensions: Sequence[Extension]) -> Tensor:
        hidden = []
        for slot, start, tokens in extensions:
            ids = torch.tensor([tokens], device=self._backbone.device)
            # Recurrent layers can only be relied on to carry their state one token at a time.
            for part in ids.split(1, dim=1) if start else [ids]:
                carried = self._carried[slot] if start else {}
                output = self._backbone.decoder(part, use_cache=True, **carried)
                self._carried[slot] = {k: v for k, v in output.items() if isinstance(v, Cache)}
            hidden.append(output.last_hidden_state[0, -1])
        return torch.stack(hidden)

    def copy(self, source: int, target: int, length: int) -> None:
        """A recurrent state cannot be cut short, so `length` must be all that `source` holds."""
        self._carried[target] = copy.deepcopy(self._carried.get(source, {}))

    def fit(self, slots: int, positions: int, capacity: int) -> None:
        self._carried = {slot: kept for slot, kept in self._carried.items() if slot < slots}

    def clear(self) -> None:
        self._carried.clear()
