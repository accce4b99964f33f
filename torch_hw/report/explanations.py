"""What each input column does to a model's scores."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from torch_hw.data.labels import class_pairs, decide
from torch_hw.data.matrix import Matrix
from torch_hw.features.filling import apply_fill, learn_fill, typical_row
from torch_hw.features.statistics import column_stats, spread_rows
from torch_hw.learners.model import Model
from torch_hw.modules.bayes import Likelihoods
from torch_hw.modules.kernel import Expansion
from torch_hw.modules.linear import Linear
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Floats, Ints, host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.shuffle import visit_order
from torch_hw.search.metrics import OF_PROBABILITIES, Metric

_VALUES_A_BATCH = 1 << 20
_SUPPORT_WORK = 3e10  # multiplications that a kernel model's `feature_importances` may take


class Columns(NamedTuple):
    """Input columns, each a run of features."""

    names: list[str]
    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, model: Model, X: Matrix) -> "Columns":
        """Of very wide rows, only those that these use."""
        schema = model.schema
        if schema.columns:
            starts = np.array(schema.starts)
            return cls([column.name for column in schema.columns], starts[:-1], starts[1:])
        used = X.used_columns() if X.sparse else np.arange(X.width)
        return cls([schema.feature_name(index) for index in used.tolist()], used, used + 1)


def _swapped(X: Matrix, columns: Columns, donors: Matrix, orders: Ints) -> Iterator[tuple[Ints, Ints, Matrix]]:
    """Batches of the rows that change when one column is taken from the donors in one of the `orders`.

    Each is (column * orders + order, row, the changed rows).
    """
    repeats, count = orders.shape
    if not X.sparse:
        for span in threads.spans(len(columns.names) * repeats, _VALUES_A_BATCH // X.values.size):
            variants = np.arange(span.start, span.stop)
            rows = np.repeat(X.values[None], len(variants), 0)
            for own, (column, order) in zip(rows, zip(*divmod(variants, repeats))):
                features = slice(columns.starts[column], columns.stops[column])
                own[:, features] = donors.values[:, features].take(orders[order], 0)
            stacked = Matrix.dense(rows.reshape(-1, X.width))
            yield variants.repeat(count), np.tile(np.arange(count), len(variants)), stacked
        return
    own, given = X.to_scipy().tocoo(), donors.to_sparse().to_scipy()
    entries = [(np.full(own.nnz, order), own.row, own.col, -own.data) for order in range(repeats)]
    entries += [
        (np.full(taken.nnz, order), taken.row, taken.col, taken.data)
        for order, taken in enumerate(given[rows].tocoo() for rows in orders)
    ]
    order, row, feature, change = map(np.concatenate, zip(*entries))
    column = np.searchsorted(columns.stops, feature, "right")
    cells, changed = np.unique((column * repeats + order) * count + row, return_inverse=True)
    changes = sp.csr_matrix((change.astype(float), (changed, feature)), (len(cells), X.width))
    for span in threads.spans(len(cells), int(_VALUES_A_BATCH / (1 + X.row_size))):
        variants, rows = divmod(cells[span], count)
        yield variants, rows, Matrix.from_scipy(X.take(rows).astype(np.float64).to_scipy() + changes[span])


def _typical(model: Model, X: Matrix) -> Floats:
    """The training rows' means, with the commoner value of each indicator. Failing that, those of X."""
    if model.module.input_fill is not None:
        return model.module.widened(host(model.module.input_fill))
    fill = learn_fill(X)
    return typical_row(column_stats(apply_fill(X, fill)), fill).astype(fill.dtype)


def _filled(model: Model, X: Matrix) -> Matrix:
    return (apply_fill(X, _typical(model, X)) if model.fills and X.has_nan else X).in_best_layout()


def permutation_importance(
    model: Model, X: Matrix, labels: Ints, metric: Metric, repeats: int, seed: int
) -> tuple[list[str], Floats]:
    """Each column's name, and the [columns, repeats] falls in the metric when that column is shuffled."""
    X = _filled(model, X)
    columns, scores = Columns.of(model, X), model.host_scores(X)
    labels = np.where(labels < 0, (decide(scores) + 1) % len(model.classes), labels).astype(np.int32)
    falls, whole = np.zeros(len(columns.names) * repeats), np.array([0, len(X)])
    baseline = metric.overall(scores, labels, model.log_probabilities)

    def judge(variants: Ints, rows: Ints, changed: Floats) -> None:
        distinct, places = np.unique(variants, return_inverse=True)
        for span in threads.spans(len(distinct), 4 * _VALUES_A_BATCH // scores.size):
            table = np.repeat(scores[:, None], span.stop - span.start, 1)
            own = slice(*np.searchsorted(places, [span.start, span.stop]))
            table[rows[own], places[own] - span.start] = changed[own]
            if metric.name in OF_PROBABILITIES:
                table = model.log_probabilities(table.reshape(-1, scores.shape[1])).reshape(*table.shape[:2], -1)
            falls[distinct[span]] = metric.sign * (baseline - metric.of(table, labels, whole)[0])

    waiting: list[np.ndarray] = [np.zeros(0, int), np.zeros(0, int), scores[:0]]  # of a variant that a batch's end cut
    orders = visit_order(len(X), range(repeats), seed).reshape(repeats, -1)
    for variants, rows, changed in _swapped(X, columns, X, orders):
        batch = variants, rows, model.host_scores(changed)
        found: list[np.ndarray] = [np.concatenate(parts) for parts in zip(waiting, batch)]
        end = np.searchsorted(found[0], variants[-1])
        judge(*(part[:end] for part in found))
        waiting = [part[end:] for part in found]
    judge(*waiting)
    return columns.names, falls.reshape(-1, repeats)


def row_effects(model: Model, X: Matrix, row: int) -> dict[str, Any]:
    """How much of one row's score each column gives, against a typical row.

    With more than two classes, the score is the predicted class's lead over the runner-up.
    """
    module, one = model.module, _filled(model, X.take(slice(row, row + 1))).astype(np.float64)
    if model.schema.columns or not X.sparse or module.input_fill is not None:
        one, typical = one.to_dense(), Matrix.dense(_typical(model, X)[None].astype(float))
    else:  # of sparse rows, the empty one
        one, typical = one.to_sparse(), Matrix.csr(one.shape, np.zeros(0), np.zeros(0), np.zeros(2))
    scores = model.host_scores(one)
    predicted, rival = decide(scores)[0], None
    if len(model.classes) > 2:
        predicted, rival = np.argsort(-scores[0], kind="stable")[:2]

    def lead(rows: Matrix) -> Floats:
        if rival is None:
            return model.host_scores(rows)[:, 0].astype(float)
        if not module.shape.pairs:
            return np.subtract(*model.host_scores(rows)[:, [predicted, rival]].T, dtype=float)
        pair = class_pairs(len(model.classes)).tolist().index(sorted([predicted, rival]))
        margins = host(module.fast_margins(model.backend)(module.reader()(rows)))
        return np.sign(predicted - rival) * margins[:, pair].astype(float)

    columns, score = Columns.of(model, one), float(lead(one)[0])
    effects = np.zeros(len(columns.names))
    for variants, _, changed in _swapped(one, columns, typical, np.zeros((1, 1), int)):
        effects[variants] = score - lead(changed)
    has_linear_kernel = isinstance(module, Expansion) and module.kernel.name == "linear"
    return {
        "prediction": int(predicted),
        "rival": None if rival is None else int(rival),
        "score": score,
        "baseline": float(lead(typical)[0]),
        "exact": has_linear_kernel or isinstance(module, Linear | Likelihoods),
        "contributions": {columns.names[at]: float(effects[at]) for at in np.argsort(-abs(effects), kind="stable")},
    }


def feature_importances(model: Model) -> Floats:
    """A share for each input column, from the model alone."""
    if isinstance(module := model.module, Expansion):
        shares = _moved_by_shuffling(model, module)
    else:
        by_feature = module.widened(module.importances().astype(float))
        starts = model.schema.starts if model.schema.columns else range(model.width + 1)
        shares = np.sqrt(np.diff(np.append(0, np.cumsum(by_feature**2))[starts]).clip(0))
    return shares / (shares.sum() or 1)


def _moved_by_shuffling(model: Model, module: Expansion) -> Floats:
    """How far the scores of some support rows move when a column is shuffled among them."""
    if module.kernel.name == "precomputed":
        raise InputError("a precomputed kernel has no columns to weigh")
    support, scaler = module.support_rows, module.scaler
    count = int(np.clip(_SUPPORT_WORK / (len(support) * (8 + support.row_size) ** 2), 16, 500))
    rows = support.take(spread_rows(np.arange(len(support)), count)).astype(np.float64)
    if scaler:
        sizes = 1 / np.where(scaler.factor, scaler.factor, 1).astype(float)
        rows = type(scaler)(-scaler.shift / sizes, sizes).apply(rows, np.float64)
    rows = (rows if module.tails is None else module.tails.undo(rows)).to_sparse()
    indices = rows.indices if module.input_columns is None else host(module.input_columns)[rows.indices]
    X = Matrix.csr((len(rows), model.width), rows.values, indices, rows.indptr).in_best_layout()
    columns, scores = Columns.of(model, X), model.host_scores(X)
    moved = np.zeros(len(columns.names))
    for variants, changed_rows, changed in _swapped(X, columns, X, visit_order(len(X), range(1), 0)[None]):
        moved += np.bincount(variants, abs(model.host_scores(changed) - scores[changed_rows]).mean(1), len(moved))
    return moved if model.schema.columns else np.bincount(columns.starts, moved, model.width)
