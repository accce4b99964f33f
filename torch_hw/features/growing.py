"""Growing trees by information gain, each on a random half of the rows.

A node keeps a *list*: its occupied bins in order, with their class counts. Only the smaller child is
counted from its rows; the larger child's list is the parent's less that. A node's cost thus follows
its own rows, not the number of features.
"""

from typing import Any, NamedTuple

import numpy as np

from torch_hw.data.matrix import Matrix
from torch_hw.features.binning import make_bins
from torch_hw.features.forest import Forest
from torch_hw.loops.chance import TREE_STREAM, below, mix
from torch_hw.runtime import memory, simd, threads
from torch_hw.runtime.context import Runtime
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.jit import inline, jit

_UNIT = 2.0**28  # entropies are integers in these units, so that equal gains tie exactly
_NODE, _START, _STOP, _DEPTH, _LIST_START, _LIST_STOP = range(6)  # columns of the stack
_WORK_A_CALL = 2e7
_AHEAD = 12  # rows between a prefetch and its use


class _Scratch(NamedTuple):
    rows: np.ndarray  # the sample; each node owns a range of it
    spare: np.ndarray
    counts: np.ndarray  # [bins * classes], all zero between uses
    list_bins: np.ndarray
    list_counts: np.ndarray  # [entries * classes]
    stack: np.ndarray
    totals: np.ndarray  # [stack, classes]
    side: np.ndarray  # [classes]


def grow(X: Matrix, labels: np.ndarray, classes: int, trees: int, depth: int, seed: int, runtime: Runtime) -> Forest:
    bins, table = make_bins(X)
    sample = (len(X) + 1) // 2
    depth = min(depth, sample)
    sizes = np.arange(sample + 1)
    entropies = (sizes * np.log(np.maximum(sizes, 1)) * _UNIT).astype(np.int64)
    nodes = min(2 * sample, 2 << min(depth, 32))
    # The smaller child goes first, so at most log2(sample) nodes ever wait.
    waiting = min(depth, sample.bit_length()) + 2
    entries = min(len(bins.runs), len(bins.codes)) * waiting
    memory.require(
        4 * classes * (len(bins.runs) + entries // waiting), "a tree's counts", "use fewer features or classes"
    )
    tree_work = (len(bins.codes) + 8 * sample) * min(depth, 12)

    def grow_some(span: slice) -> list[np.ndarray]:
        count = span.stop - span.start
        scratch = _Scratch(
            np.empty(sample + 1, np.uint32),
            np.empty(sample + 1, np.uint32),
            np.zeros(len(bins.runs) * classes, np.int32),
            np.empty(entries + 1, np.uint32),
            np.empty((entries + 1) * classes, np.int32),
            np.empty((waiting, 6), np.int64),
            np.empty((waiting, classes), np.int32),
            np.empty(classes, np.int32),
        )
        roots = np.empty(count, np.int32)
        out = tuple(np.empty(count * nodes, kind) for kind in (np.int32, np.float32, np.int32, np.int16))
        known_classes = None if classes == 2 else classes
        used = _grow(bins, table, labels, known_classes, entropies, depth, seed, span.start, scratch, roots, *out)
        runtime.advance(count / trees)
        return [roots, *(array[:used].copy() for array in out)]

    batch = min(int(_WORK_A_CALL / tree_work), -(-trees // threads.count()))
    parts = threads.run(grow_some, threads.spans(trees, batch), trees * tree_work)
    offsets = np.cumsum([0] + [len(part[1]) for part in parts])
    if offsets[-1] >= 2**31:
        raise InputError("the trees are past the limit of 2**31 nodes; lower n_trees or max_depth")
    for (roots, _, _, children, _), offset in zip(parts, offsets.tolist()):
        roots += offset
        children += offset
    return Forest(*(runtime.tensor(np.concatenate(arrays)) for arrays in zip(*parts)))


@inline
def _class_count(classes: Any) -> int:
    """None stands for two, which the compiler then knows and unrolls."""
    return 2 if classes is None else classes


@inline
def _count(bins: Any, labels: Any, classes: Any, scratch: Any, start: int, stop: int) -> None:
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
def _best_split(bins: Any, classes: Any, entropies: Any, key: Any, scratch: Any, top: int) -> int:
    """The list entry that ends the best prefix, or -1 if no feature parts the node's rows."""
    k, frame, side = _class_count(classes), scratch.stack[top], scratch.side
    size = frame[_STOP] - frame[_START]
    best, least, best_run, run, inside = -1, 1 << 62, -1, -1, 0
    for at in range(frame[_LIST_START], frame[_LIST_STOP]):
        previous, run = run, bins.runs[scratch.list_bins[np.uintp(at)]]
        inside = cost = 0
        for label in range(k):
            count = side[label] * (run == previous) + scratch.list_counts[np.uintp(at * k + label)]
            side[label] = count
            inside += count
            cost -= entropies[np.uintp(count)] + entropies[np.uintp(scratch.totals[top, label] - count)]
        cost += entropies[np.uintp(inside)] + entropies[np.uintp(size - inside)]
        # Each tree ranks tied features in its own way, which keeps the trees different.
        if cost <= least and inside < size and (cost < least or mix(key, run) < mix(key, best_run)):
            best, least, best_run = at, cost, run
    return best


@inline
def _partition(bins: Any, table: Any, scratch: Any, start: int, stop: int, first: int, last: int) -> int:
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
            code = table[np.uintp(column), row] + offset
        inside = (code >= first) & (code <= last)
        scratch.rows[np.uintp(front)] = scratch.spare[np.uintp(back)] = row
        front += inside
        back += 1 - inside
    for at in range(back):
        scratch.rows[np.uintp(front + at)] = scratch.spare[at]
    return front


@inline
def _split_list(classes: Any, scratch: Any, start: int, stop: int) -> tuple[int, int]:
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
def _make_leaf(node: int, totals: Any, tree: Any) -> bool:
    """Write a leaf with the commonest class, and return whether its rows hold several classes."""
    features, thresholds, children, votes = tree
    features[node], thresholds[node], children[node] = 0, np.inf, node
    vote = present = 0
    for label in range(len(totals)):
        present += totals[label] > 0
        vote = label if totals[label] > totals[vote] else vote
    votes[node] = vote
    return present > 1


@inline
def _threshold(bins: Any, code: int, following: int) -> Any:
    """Midway between a prefix that ends at bin `code` and the node's next bin in that run, or zero."""
    near = bins.inner[code]
    far = bins.outer[following] if following >= 0 and bins.runs[following] == bins.runs[code] else np.float32(0)
    low, high = (-near, -far) if bins.runs[code] & 1 else (far, near)
    middle = np.float32(low / 2 + high / 2)
    return middle if middle < high else low


@inline
def _start_tree(bins: Any, labels: Any, classes: Any, key: Any, scratch: Any) -> int:
    """Draw the sample, count it, and return the length of the root's list."""
    k, sample, drawn = _class_count(classes), len(scratch.rows) - 1, 0
    for row in range(len(labels)):
        scratch.rows[np.uintp(drawn)] = row
        drawn += below(key, row, len(labels) - row) < sample - drawn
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
def _push(frame: Any, node: int, rows: tuple[int, int], depth: int, entries: tuple[int, int]) -> None:
    frame[_NODE], frame[_DEPTH] = node, depth
    frame[_START], frame[_STOP] = rows
    frame[_LIST_START], frame[_LIST_STOP] = entries


@inline
def _share_totals(bins: Any, classes: Any, scratch: Any, top: int, best: int) -> tuple[int, bool]:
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
    return np.intp(scratch.list_bins[first]), smaller  # type: ignore[return-value]


@jit
def _grow(
    bins: Any,
    table: Any,
    labels: Any,
    classes: Any,
    entropies: Any,
    max_depth: int,
    seed: int,
    first_tree: int,
    scratch: Any,
    roots: Any,
    features: Any,
    thresholds: Any,
    children: Any,
    votes: Any,
) -> int:
    """Grow a tree for each of `roots`, and return the number of nodes written."""
    stack, totals, tree, nodes = scratch.stack, scratch.totals, (features, thresholds, children, votes), 0
    for number in range(len(roots)):
        key = mix(mix(seed, 0), TREE_STREAM - first_tree - number)
        listed = _start_tree(bins, labels, classes, key, scratch)
        roots[number] = nodes
        _push(stack[0], nodes, (0, len(scratch.rows) - 1), 0, (0, listed))
        top = 0 if _make_leaf(nodes, totals[0], tree) else -1
        nodes += 1
        while top >= 0:
            frame = stack[top]
            node, start, stop, depth = frame[_NODE], frame[_START], frame[_STOP], frame[_DEPTH] + 1
            list_start, list_stop = frame[_LIST_START], frame[_LIST_STOP]
            best = _best_split(bins, classes, entropies, ~key, scratch, top)
            if best < 0:
                top -= 1
                continue
            last = np.intp(scratch.list_bins[best])
            following = np.intp(scratch.list_bins[best + 1]) if best + 1 < list_stop else -1
            features[node], thresholds[node] = bins.runs[last] >> 1, _threshold(bins, last, following)
            children[node] = nodes

            first, prefix_is_small = _share_totals(bins, classes, scratch, top, best)
            small_is_right = prefix_is_small != (bins.runs[last] & 1)
            small, large = nodes + small_is_right, nodes + 1 - small_is_right
            nodes += 2
            large_grows = _make_leaf(large, totals[top], tree) & (depth < max_depth)
            small_grows = _make_leaf(small, totals[top + 1], tree) & (depth < max_depth)
            if not (large_grows or small_grows):
                top -= 1
                continue

            middle = _partition(bins, table, scratch, start, stop, first, last)
            small_rows = (start, middle) if prefix_is_small else (middle, stop)
            large_rows = (middle, stop) if prefix_is_small else (start, middle)
            _count(bins, labels, classes, scratch, small_rows[0], small_rows[1])
            large_stop, small_stop = _split_list(classes, scratch, list_start, list_stop)
            if large_grows:
                _push(stack[top], large, large_rows, depth, (list_start, large_stop))
                top += 1
            else:
                for label in range(_class_count(classes)):
                    totals[top, label] = totals[top + 1, label]
            if small_grows:
                _push(stack[top], small, small_rows, depth, (list_stop, small_stop))
                top += 1
            top -= 1
    return nodes
