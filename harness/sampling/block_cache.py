"""Keys and values in blocks, for a CPU, whose attention reads whole tensors.

With a row for each episode, every one would cost as much time and memory as the longest.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, count

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.models.attention import attend_suffix
from harness.models.backbone import Backbone
from harness.models.heap import trim_heap
from harness.sampling.cache import Extension

BLOCK = 256
SHAPE_STEP = 8
"""A kernel is built for each shape, so numbers of blocks and of rows are multiples of this."""
PASSES_PER_TRIM = 64
_UNSEEN = -1e30
"""Finite, so that a block of which nothing is seen gets a weight of 0, and not NaN."""


def _blocks(positions: int) -> int:
    return -(-positions // BLOCK)


def _rounded(number: int) -> int:
    return number + -number % SHAPE_STEP


class BlockCache:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._pool = _Pool()
        self._tables: dict[int, list[int]] = {}
        """Each slot's blocks, in order."""
        self._passes = 0

    def room(self, lengths: Sequence[int]) -> int:
        return BLOCK * sum(map(_blocks, lengths))

    def extend(self, extensions: Sequence[Extension]) -> Tensor:
        self._passes += 1
        if self._passes % PASSES_PER_TRIM == 0:
            trim_heap()
        tables = [self._table(slot, start + len(new)) for slot, start, new in extensions]
        step = _Step(self._pool, extensions, tables, _rounded(max(self._used()) + 1))
        return self._backbone.run_flat(step.tokens, step.positions, step)[step.last_rows]

    def copy(self, source: int, target: int, length: int) -> None:
        table = self._table(target, length)
        self._pool.copy(self._tables.get(source, [])[: len(table)], table)

    def fit(self, slots: int, positions: int, capacity: int) -> None:
        """Also fills the gaps that ended episodes left, as attention reads up to the last block."""
        self._pool.expected = _rounded(_blocks(capacity) + 1)
        self._tables = {slot: table for slot, table in self._tables.items() if slot < slots}
        used = self._used()
        if max(used, default=0) >= len(used) + 2 * SHAPE_STEP:
            moves = dict(zip((b for b in used if b >= len(used)), self._free(), strict=False))
            self._pool.copy(list(moves), list(moves.values()))
            for table in self._tables.values():
                table[:] = [moves.get(block, block) for block in table]

    def clear(self) -> None:
        self._pool, self._tables = _Pool(), {}
        trim_heap()

    def _table(self, slot: int, length: int) -> list[int]:
        table = self._tables.setdefault(slot, [])
        del table[_blocks(length) :]
        if missing := _blocks(length) - len(table):
            table += [block for _, block in zip(range(missing), self._free(), strict=False)]
        return table

    def _used(self) -> list[int]:
        return [block for table in self._tables.values() for block in table]

    def _free(self) -> Iterable[int]:
        used = set(self._used())
        return (block for block in count() if block not in used)


class _Pool:
    """Keys and values of each layer: [blocks, heads, BLOCK, head size]."""

    def __init__(self) -> None:
        self._layers: list[list[Tensor]] = []
        self._cleared: list[int] = []
        self.expected = SHAPE_STEP
        """Blocks to set aside at once. They take memory only when they are first used."""

    def layer(self, number: int, blocks: int, like: Sequence[Tensor] = ()) -> list[Tensor]:
        """Its first blocks."""
        if number == len(self._layers):
            self._layers.append([t.new_empty(0, t.shape[1], BLOCK, t.shape[2]) for t in like])
            self._cleared.append(0)
        stores, cleared = self._layers[number], self._cleared[number]
        for index, old in enumerate(stores if blocks > cleared else []):
            if blocks > len(old):
                size = self.expected if blocks <= self.expected else blocks + 2 * SHAPE_STEP
                stores[index] = old.new_empty(size, *old.shape[1:])
                stores[index][:cleared] = old[:cleared]
            stores[index][cleared:blocks] = 0  # or a NaN there would pass through the mask
        self._cleared[number] = max(cleared, blocks)
        return [store[:blocks] for store in stores]

    def copy(self, sources: list[int], targets: list[int]) -> None:
        old, new = torch.tensor([sources, targets], dtype=torch.long)
        for number in range(len(self._layers) if targets else 0):
            for store in self.layer(number, max(*sources, *targets) + 1):
                store.index_copy_(0, new, store.index_select(0, old))


class _Step:
    """The attention layout of one pass."""

    def __init__(
        self, pool: _Pool, extensions: Sequence[Extension], tables: list[list[int]], blocks: int
    ) -> None:
        self._pool, self._blocks, self._layer = pool, blocks, 0
        cells = [
            (token, position, table[position // BLOCK], position % BLOCK)
            for (_, start, new), table in zip(extensions, tables, strict=True)
            for position, token in enumerate(new, start)
        ]
        columns = torch.tensor(cells).T
        self._places = columns[2:]
        spare = _rounded(len(cells)) - len(cells) if len(cells) > SHAPE_STEP else 0
        self.tokens, self.positions = pad(columns[:2], (0, spare))
        ends = list(accumulate(len(extension.tokens) for extension in extensions))
        self.last_rows = torch.tensor(ends) - 1

        # Single tokens attend together, over all blocks. The rest gather their own.
        parts = list(zip(ends, extensions, tables, strict=True))
        single = {end - 1: table for end, e, table in parts if len(e.tokens) == 1}
        together = 4 * sum(map(len, single.values())) >= blocks
        self._together = _Together(single, self.positions, blocks) if together else None
        self._alone = [
            (slice(end - len(new), end), torch.tensor(table), start + len(new))
            for end, (_, start, new), table in parts
            if len(new) > 1 or not together
        ]

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        stores = self._pool.layer(self._layer, self._blocks, like=(k, v))
        self._layer += 1
        blocks, offsets = self._places
        for store, new in zip(stores, (k, v), strict=True):
            store[blocks, :, offsets] = new[: len(blocks)]
        out = q.new_zeros(*q.shape[:2], v.shape[-1])
        for rows, table, length in self._alone:
            k, v = (
                store.index_select(0, table)
                .transpose(0, 1)
                .flatten(1, 2)[:, :length]
                .transpose(0, 1)
                for store in stores
            )
            out[rows] = attend_suffix(q[rows], k, v, scale, window)
        if self._together:
            out[self._together.rows] = self._together.attend(q, stores[0], stores[1], scale, window)
        return out


class _Together:
    """One query for each sequence. It attends within each block, and then weighs the blocks."""

    def __init__(self, tables: dict[int, list[int]], positions: Tensor, blocks: int) -> None:
        self.rows = torch.tensor(list(tables))
        # A block that is not theirs counts as the first one's, and as lying in its future.
        owners, firsts = [0] * blocks, [2**30] * blocks
        for owner, table in enumerate(tables.values()):
            for number, block in enumerate(table):
                owners[block], firsts[block] = owner, number * BLOCK
        self._owners = torch.tensor(owners)
        self._query_rows = self.rows[self._owners]
        keys = torch.tensor(firsts)[:, None] + torch.arange(BLOCK)
        self._ages = positions[self._query_rows, None] - keys
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def attend(
        self, q: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        (blocks, heads, _, size), owners = keys.shape, self._owners
        if (window, heads) not in self._masks:
            seen = (self._ages >= 0) & (self._ages < (window or 2**30))
            mask = torch.where(seen, 0.0, _UNSEEN).to(q.dtype)
            self._masks[window, heads] = mask.repeat_interleave(heads, dim=0)[:, None]
        # The query heads that share a key head pose as positions, so it is read once.
        queries = q.index_select(0, self._query_rows).view(blocks * heads, -1, size)
        scores = torch.baddbmm(
            self._masks[window, heads], queries, keys.flatten(0, 1).mT, alpha=scale or size**-0.5
        )
        chances = scores.softmax(dim=-1)
        parts = chances.bmm(values.flatten(0, 1)).view(blocks, q.shape[1], -1)

        # A block's total is exp(its best score), over the chance that this score got.
        best, share = (t.amax(dim=-1).view(blocks, -1).float() for t in (scores, chances))
        top = best.new_full((len(self.rows), q.shape[1]), _UNSEEN)
        top.scatter_reduce_(0, owners[:, None].expand_as(best), best, "amax")
        weights = (best - top[owners]).exp() / share
        weights /= torch.zeros_like(top).index_add_(0, owners, weights)[owners]
        out = top.new_zeros(*top.shape, parts.shape[-1])
        return out.index_add_(0, owners, parts * weights[..., None]).to(q.dtype)
