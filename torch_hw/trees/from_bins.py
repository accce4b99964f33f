"""Growing trees from binned rows: those that try every threshold, and any on sparse rows.

A node keeps a *list*: its occupied bins in order, with their class counts. Only the smaller child is
counted from its rows; the larger child's list is the parent's less that. A node's cost thus follows
its own rows, not the number of features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.data.rows import Indices
from torch_hw.runtime import memory, simd
from torch_hw.runtime.arrays import Ints, float32, intp
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.shuffle import Key, mix, uniform
from torch_hw.trees.binning import Bins, make_bins
from torch_hw.trees.nodes import (
    ENTROPY_UNIT,
    LEFT,
    ROOT,
    Growth,
    Nodes,
    draw_sample,
    make_leaf,
    make_split,
    node_entropy,
    random_threshold,
)

_NODE, _START, _STOP, _DEPTH, _LIST_START, _LIST_STOP, _KEY = range(7)  # columns of the stack
_AHEAD = 12  # rows between a prefetch and its use
Classes = int | None  # None stands for two, which the compiler then knows and unrolls
Split = tuple[int, int, float]  # the list entry that ends a prefix or -1, the children's entropy, and the threshold


class _Scratch(NamedTuple):
    rows: Ints  # the sample; each node owns a range of it
    spare: Ints
    counts: Ints  # [bins * classes], all zero between uses
    list_bins: Ints
    list_counts: Ints  # [entries * classes]
    stack: Ints
    totals: Ints  # [stack, classes]
    side: Ints  # [classes]


def grower(X: Matrix, classes: int, growth: Growth) -> Callable[[int, Nodes], int]:
    """A function that grows a tree for each root, numbered from its first argument, and returns the nodes written."""
    (bins, table), size = make_bins(X), (len(X) + 1) // 2 + 1
    waiting = min(growth.max_depth, size.bit_length()) + 2  # the smaller child goes first, so no more nodes ever wait
    entries = min(len(bins.runs), len(bins.codes)) * waiting + 1
    memory.require(
        4 * classes * (len(bins.runs) + entries // waiting), "a tree's counts", "use fewer features or classes"
    )

    def grow(first: int, nodes: Nodes) -> int:
        scratch = _Scratch(
            np.empty(size, np.uint32),
            np.empty(size, np.uint32),
            np.zeros(len(bins.runs) * classes, np.int32),
            np.empty(entries, np.uint32),
            np.empty(entries * classes, np.int32),
            np.empty((waiting, 7), np.int64),
            np.empty((waiting, classes), np.int32),
            np.empty(classes, np.int32),
        )
        return _grow(bins, table, None if classes == 2 else classes, growth, first, scratch, nodes)

    return grow


@inline
def _class_count(classes: Classes) -> int:
    return 2 if classes is None else classes


@inline
def _count(bins: Bins, labels: Ints, classes: Classes, scratch: _Scratch, start: int, stop: int) -> None:
    for at in range(start, stop):
        later, coming = scratch.rows[min(at + 2 * _AHEAD, stop - 1)], scratch.rows[min(at + _AHEAD, stop - 1)]
        simd.prefetch(bins.indptr, later)
        simd.prefetch(labels, later)
        simd.prefetch(bins.codes, bins.indptr[coming])
        simd.prefetch(bins.codes, bins.indptr[coming + 1] - 1)
        row = scratch.rows[np.uintp(at)]
        label = labels[row]
        for code in bins.codes[bins.indptr[row] : bins.indptr[row + 1]]:
            scratch.counts[np.uintp(code * _class_count(classes) + label)] += 1


@inline
def _best_split(
    bins: Bins, classes: Classes, entropies: Ints, tree_key: Key, share: float, scratch: _Scratch, top: int
) -> Split:
    k, frame, side = _class_count(classes), scratch.stack[top], scratch.side
    size, best, least, best_run, run, tried = frame[_STOP] - frame[_START], -1, 1 << 62, -1, -1, True
    for at in range(frame[_LIST_START], frame[_LIST_STOP]):
        previous, run = run, bins.runs[scratch.list_bins[np.uintp(at)]]
        if share < 1:
            tried = tried if run == previous else uniform(frame[_KEY], run >> 1) <= share
            if not tried:
                continue
        inside = cost = 0
        for label in range(k):
            count = side[label] * (run == previous) + scratch.list_counts[np.uintp(at * k + label)]
            side[label] = count
            inside += count
            cost -= entropies[np.uintp(count)] + entropies[np.uintp(scratch.totals[top, label] - count)]
        cost += entropies[np.uintp(inside)] + entropies[np.uintp(size - inside)]
        # Each tree ranks tied features in its own way, which keeps the trees different.
        if cost <= least and inside < size and (cost < least or mix(~tree_key, run) < mix(~tree_key, best_run)):
            best, least, best_run = at, cost, run
    if best < 0:
        return best, least, float32(0)
    low, high = _gap(bins, scratch, best, frame[_LIST_STOP])
    middle = float32(low / 2 + high / 2)
    return best, least, middle if middle < high else low


@inline
def _gap(bins: Bins, scratch: _Scratch, at: int, list_stop: int) -> tuple[float, float]:
    """The values between the prefix that ends at entry `at` and the node's next bin in that run, or zero."""
    code, following = scratch.list_bins[at], scratch.list_bins[min(at + 1, list_stop - 1)]
    near = bins.inner[code]
    far = bins.outer[following] if following != code and bins.runs[following] == bins.runs[code] else float32(0)
    return (-near, -far) if bins.runs[code] & 1 else (far, near)


@inline
def _next_column(bins: Bins, k: int, scratch: _Scratch, start: int, stop: int, needed: float) -> tuple[int, int, int]:
    """The first column among these entries that at least `needed` rows store, and its entries, or else none."""
    previous = stored = 0
    for at in range(start, stop):
        column = bins.runs[scratch.list_bins[np.uintp(at)]] >> 1
        if (column != previous) & (stored > 0) & (stored >= needed):
            return previous, start, at
        start += (at - start) * (column != previous)
        stored, previous = stored * (column == previous), column
        for label in range(k):
            stored += scratch.list_counts[np.uintp(at * k + label)]
    return previous, start if stored >= needed else stop, stop


@inline
def _range(bins: Bins, k: int, scratch: _Scratch, start: int, stop: int, size: int) -> tuple[float, float]:
    """Of the column that has these entries. Equal if they are one bin that holds every row."""
    low, high, stored = np.inf, -np.inf, 0
    for at in range(start, stop):
        code = scratch.list_bins[np.uintp(at)]
        sign = 1 - 2 * (bins.runs[code] & 1)
        outer, inner = sign * bins.outer[code], sign * bins.inner[code]
        low, high = min(low, outer, inner), max(high, outer, inner)
        for label in range(k):
            stored += scratch.list_counts[np.uintp(at * k + label)]
    return (min(low, 0), max(high, 0)) if stored < size else (low, high if stop > start + 1 else low)


@inline
def _prefix(bins: Bins, scratch: _Scratch, start: int, stop: int, threshold: float) -> tuple[int, int]:
    """The first and last entries beyond the threshold, on its side of zero. The outermost always is."""
    first, count = start, 0
    for at in range(start, stop):
        code = scratch.list_bins[np.uintp(at)]
        on_its_side = (bins.runs[code] & 1) == (threshold < 0)
        first += (threshold < 0) & (not on_its_side)
        count += on_its_side & (-bins.inner[code] <= threshold if threshold < 0 else bins.inner[code] > threshold)
    return first, first + max(1, count) - 1


@inline
def _random_split(bins: Bins, classes: Classes, entropies: Ints, share: float, scratch: _Scratch, top: int) -> Split:
    k, frame, side = _class_count(classes), scratch.stack[top], scratch.side
    size, stop = frame[_STOP] - frame[_START], frame[_LIST_START]
    best, least, best_chance, best_threshold = -1, 1 << 62, 1.0, 0.0
    # Parting a row from the others gains at most 1 + log(rows / the rarest class's), so most words need no look.
    before, rarest, needed = node_entropy(entropies, scratch.totals[top]), size, 0.0
    for count in scratch.totals[top]:
        rarest = count if 0 < count < rarest else rarest
    most_a_row = (1.001 + np.log(size / rarest)) * ENTROPY_UNIT
    while True:
        column, start, stop = _next_column(bins, k, scratch, stop, frame[_LIST_STOP], needed)
        if start == stop:
            break
        chance = uniform(frame[_KEY], column)
        if chance > share:
            continue
        low, high = _range(bins, k, scratch, start, stop, size)
        if low == high:
            continue
        threshold = random_threshold(chance, low, high)
        first, last = _prefix(bins, scratch, start, stop - (low > 0 or high < 0), threshold)
        inside = cost = 0
        for label in range(k):
            side[label] = 0
            for at in range(first, last + 1):
                side[label] += scratch.list_counts[np.uintp(at * k + label)]
            inside += side[label]
            cost -= entropies[np.uintp(side[label])] + entropies[np.uintp(scratch.totals[top, label] - side[label])]
        cost += entropies[np.uintp(inside)] + entropies[np.uintp(size - inside)]
        if cost < least or (cost == least and chance < best_chance):
            best, least, best_chance, best_threshold = last, cost, chance, threshold
            needed = (before - cost) / most_a_row
    if best >= 0:
        low, high = _gap(bins, scratch, best, frame[_LIST_STOP])
        best_threshold = best_threshold if low <= best_threshold < high else low
    return best, least, float32(best_threshold)


@inline
def _least_chance(bins: Bins, classes: Classes, scratch: _Scratch, top: int) -> float:
    """The lowest draw of a column that varies in the node, or 2 if none does."""
    frame, least = scratch.stack[top], 2.0
    stop = frame[_LIST_START]
    while stop < frame[_LIST_STOP]:
        column, start, stop = _next_column(bins, _class_count(classes), scratch, stop, frame[_LIST_STOP], 0.0)
        low, high = _range(bins, _class_count(classes), scratch, start, stop, frame[_STOP] - frame[_START])
        least = min(least, uniform(frame[_KEY], column) if low < high else 2)
    return least


@inline
def _choose_split(bins: Bins, classes: Classes, growth: Growth, tree_key: Key, scratch: _Scratch, top: int) -> Split:
    share = growth.share
    while True:
        if growth.random:
            split = _random_split(bins, classes, growth.entropies, share, scratch, top)
        else:
            split = _best_split(bins, classes, growth.entropies, tree_key, share, scratch, top)
        if split[0] >= 0 or share >= 1 or share != growth.share:
            return split
        share = max(_least_chance(bins, classes, scratch, top), share * (1 + 1e-15))


@inline
def _partition(bins: Bins, table: Indices, scratch: _Scratch, start: int, stop: int, first: int, last: int) -> int:
    """Move the rows with a bin in first..last to the front, keeping their order, and return where they end."""
    column = bins.runs[first] >> 1
    offset = bins.column_starts[column] - 1
    front, back = start, 0
    for at in range(start, stop):
        row = scratch.rows[np.uintp(at)]
        if table is None:
            code = -1
            low, size = bins.indptr[row], bins.indptr[row + 1] - bins.indptr[row]
            if size:
                while size > 1:
                    half = size >> 1
                    low += half * (bins.codes[np.uintp(low + half - 1)] < first)
                    size -= half
                code = bins.codes[np.uintp(low)]
        else:
            simd.prefetch(table, column * table.shape[1] + scratch.rows[np.uintp(min(at + 4 * _AHEAD, stop - 1))])
            code = table[np.uintp(column), row] + offset
        inside = (code >= first) & (code <= last)
        scratch.rows[np.uintp(front)] = scratch.spare[np.uintp(back)] = row
        front += inside
        back += 1 - inside
    for at in range(back):
        scratch.rows[np.uintp(front + at)] = scratch.spare[at]
    return front


@inline
def _split_list(classes: Classes, scratch: _Scratch, start: int, stop: int) -> tuple[int, int]:
    """Leave the larger child's list at `start` and the counted child's at `stop`, and return where each ends."""
    k, large, small = _class_count(classes), start, stop
    for at in range(start, stop):
        code = scratch.list_bins[np.uintp(at)]
        in_large = in_small = 0
        for label in range(k):
            count = scratch.counts[np.uintp(code * k + label)]
            rest = scratch.list_counts[np.uintp(at * k + label)] - count
            scratch.counts[np.uintp(code * k + label)] = 0
            scratch.list_counts[np.uintp(large * k + label)] = rest
            scratch.list_counts[np.uintp(small * k + label)] = count
            in_large |= rest
            in_small |= count
        scratch.list_bins[np.uintp(large)] = scratch.list_bins[np.uintp(small)] = code
        large += in_large != 0
        small += in_small != 0
    return large, small


@inline
def _count_root(bins: Bins, labels: Ints, classes: Classes, scratch: _Scratch, sample: int) -> int:
    """Returns the length of its list."""
    k = _class_count(classes)
    for label in range(k):
        scratch.totals[0, label] = 0
    for at in range(sample):
        scratch.totals[0, labels[scratch.rows[at]]] += 1
    _count(bins, labels, classes, scratch, 0, sample)
    listed = 0
    for code in range(len(bins.runs)):
        occupied = 0
        for label in range(k):
            scratch.list_counts[listed * k + label] = scratch.counts[code * k + label]
            occupied |= scratch.counts[code * k + label]
            scratch.counts[code * k + label] = 0
        scratch.list_bins[listed] = code
        listed += occupied != 0
    return listed


@inline
def _push(frame: Ints, node: int, rows: tuple[int, int], depth: int, entries: tuple[int, int], key: Key) -> None:
    frame[_NODE], frame[_DEPTH], frame[_KEY] = node, depth, key
    frame[_START], frame[_STOP] = rows
    frame[_LIST_START], frame[_LIST_STOP] = entries


@inline
def _share_totals(bins: Bins, classes: Classes, scratch: _Scratch, top: int, best: int) -> tuple[int, bool]:
    """Put the larger child's class counts at `top` and the smaller's above it.

    Returns the first bin of the prefix that ends at entry `best`, and whether that prefix is the smaller.
    """
    k, frame, totals = _class_count(classes), scratch.stack[top], scratch.totals
    first, run = best, bins.runs[scratch.list_bins[best]]
    while first > frame[_LIST_START] and bins.runs[scratch.list_bins[first - 1]] == run:
        first -= 1
    inside = 0
    for label in range(k):
        count = 0
        for at in range(first, best + 1):
            count += scratch.list_counts[at * k + label]
        totals[top + 1, label] = count
        totals[top, label] -= count
        inside += count
    smaller = 2 * inside <= frame[_STOP] - frame[_START]
    if not smaller:
        for label in range(k):
            totals[top, label], totals[top + 1, label] = totals[top + 1, label], totals[top, label]
    return intp(scratch.list_bins[first]), smaller


@jit
def _grow(
    bins: Bins, table: Indices, classes: Classes, growth: Growth, first_tree: int, scratch: _Scratch, nodes: Nodes
) -> int:
    stack, totals, labels, used = scratch.stack, scratch.totals, growth.labels, 0
    for number in range(len(nodes.roots)):
        tree_key, sample = draw_sample(growth.seed, first_tree + number, len(labels), growth.kept, scratch.rows)
        listed = _count_root(bins, labels, classes, scratch, sample)
        nodes.roots[number] = used
        _push(stack[0], used, (0, sample), 0, (0, listed), mix(tree_key, ROOT))
        top = 0 if make_leaf(used, totals[0], nodes) else -1
        used += 1
        while top >= 0:
            frame = stack[top]
            node, start, stop, depth = frame[_NODE], frame[_START], frame[_STOP], frame[_DEPTH] + 1
            list_start, list_stop, key = frame[_LIST_START], frame[_LIST_STOP], frame[_KEY]
            best, cost, threshold = _choose_split(bins, classes, growth, tree_key, scratch, top)
            if best < 0:
                top -= 1
                continue
            last = intp(scratch.list_bins[best])
            make_split(node, bins.runs[last] >> 1, threshold, used, cost, totals[top], growth, nodes)

            first, prefix_is_small = _share_totals(bins, classes, scratch, top, best)
            small_is_right = prefix_is_small != (bins.runs[last] & 1)
            small, large = used + small_is_right, used + 1 - small_is_right
            used += 2
            large_grows = make_leaf(large, totals[top], nodes) & (depth < growth.max_depth)
            small_grows = make_leaf(small, totals[top + 1], nodes) & (depth < growth.max_depth)
            if not (large_grows or small_grows):
                top -= 1
                continue

            middle = _partition(bins, table, scratch, start, stop, first, int(last))
            small_rows = (start, middle) if prefix_is_small else (middle, stop)
            large_rows = (middle, stop) if prefix_is_small else (start, middle)
            _count(bins, labels, classes, scratch, small_rows[0], small_rows[1])
            large_stop, small_stop = _split_list(classes, scratch, list_start, list_stop)
            if large_grows:
                _push(
                    stack[top], large, large_rows, depth, (list_start, large_stop), mix(key, LEFT - 1 + small_is_right)
                )
                top += 1
            else:
                for label in range(_class_count(classes)):
                    totals[top, label] = totals[top + 1, label]
            if small_grows:
                _push(stack[top], small, small_rows, depth, (list_stop, small_stop), mix(key, LEFT - small_is_right))
                top += 1
            top -= 1
    return used
