"""A run's results as plain data: what `--json` prints, metrics.json holds, and the tables and plots read."""

from typing import Any

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.labels import decide
from torch_hw.data.matrix import Matrix
from torch_hw.features.statistics import spread_rows
from torch_hw.learners.linear import curve_epochs
from torch_hw.learners.model import Model
from torch_hw.modules.votes import TreeVotes
from torch_hw.runtime.arrays import Floats, Ints, host
from torch_hw.search.engine import Search
from torch_hw.search.metrics import Metric
from torch_hw.search.race import Race

Results = dict[str, Any]
_KERNEL_SETTINGS = {"rbf": ["gamma"], "poly": ["gamma", "degree", "coef0"]}
_CURVE_POINTS, _MOST_CURVES = 200, 10


def _shown_settings(model: Model) -> list[str]:
    """Those that a one-line account of a model should name."""
    names = list(model.learner.lane_settings)
    if kernel := getattr(model.settings, "kernel", None):
        others = [name for name in names if name not in _KERNEL_SETTINGS["poly"]]
        return ["kernel", *_KERNEL_SETTINGS.get(kernel, []), *others]
    return ["kind", *names] if hasattr(model.settings, "kind") else names


def model_results(model: Model, data: Dataset) -> Results:
    counts, tensors = np.bincount(data.labels, data.weights), dict(model.module.named_buffers())
    results = {
        "model": model.learner.name,
        "title": model.learner.title,
        "params": model.settings.portable(),
        "shown_params": _shown_settings(model),
        "rows": len(data),
        "features": model.width,
        "classes": model.schema.label_names,
        "majority_class": int(counts.argmax()),
        "majority_accuracy": float(counts.max() / counts.sum()),
    }
    if "objective" in tensors:
        name, values = "objective: ½ w·w + C · mean hinge", tensors["objective"].tolist()
        results["curve"] = {"name": name, "values": values, "epochs": curve_epochs(model.settings)}
    if "mistakes" in tensors:
        results["curve"] = {"name": "mistakes", "values": tensors["mistakes"].sum(1).tolist()}
    if model.module.cut is not None:
        results["threshold"] = model.threshold
    return results


def search_results(search: Search) -> Results:
    task, metric = search.task, search.task.metric
    shares = np.bincount(task.labels, task.weights, metric.classes) + 1e-12
    majority = np.tile(np.log(shares / shares.sum()), (len(task.labels), 1))  # a model that knows only the shares
    scores = np.diff(majority) if metric.classes == 2 else majority
    baseline = metric.overall(scores, task.labels, lambda _: majority, task.weights)
    cells = zip(search.candidates, search.means.tolist(), search.deviations.tolist())
    return {
        "metric": metric.name,
        "positive": metric.positive,
        "folds": len(task.sizes),
        "cv_score": search.score,
        "cv_std": search.spread,
        "majority_score": baseline,
        "best_index": search.best,
        "grid": [{"point": c.point, "params": c.params, "mean": mean, "std": std} for c, mean, std in cells],
        "held_out": _by_class(task.labels, search.predictions, metric.classes)
        | {"curves": _curves(search.decisions, task.labels, metric)},
    }


def _by_class(labels: Ints, predicted: Ints, classes: int) -> Results:
    """A row whose label the model lacks is in no row of the confusion matrix, but lowers a precision."""
    table = np.bincount((labels + 1) * classes + predicted, minlength=classes * (classes + 1)).reshape(-1, classes)
    with np.errstate(invalid="ignore"):
        precision, recall = table[1:].diagonal() / table.sum(0), table[1:].diagonal() / table[1:].sum(1)
    return {"precision": precision.tolist(), "recall": recall.tolist(), "confusion": table[1:].tolist()}


def _curves(scores: Floats, labels: Ints, metric: Metric) -> list[Results]:
    """Points of the ROC and precision-recall curves: of the positive class, or of the commonest against the rest."""
    rows, curves = spread_rows(np.arange(len(labels)), 200_000), []
    scores, labels = scores[rows], labels[rows]
    commonest = np.sort(np.argsort(-np.bincount(labels))[:_MOST_CURVES]).tolist()
    for label in [metric.positive] if metric.classes == 2 else commonest:
        against = (1 - 2 * label) * scores[:, 0] if metric.classes == 2 else -scores[:, label]
        order = against.argsort()
        hits, ends = np.cumsum(labels[order] == label), np.flatnonzero(np.diff(against[order], append=np.inf))
        way = hits[ends] / max(1, hits[-1]) + ends / len(order)  # along the curve, so that its steep start gets points
        ends = ends[np.unique(np.searchsorted(way, np.linspace(0, way[-1], _CURVE_POINTS)).clip(max=len(ends) - 1))]
        rates = {
            "recall": hits[ends] / max(1, hits[-1]),
            "precision": hits[ends] / (ends + 1),
            "false_positive_rate": (ends + 1 - hits[ends]) / max(1, len(order) - hits[-1]),
        }
        curves.append({"class": label} | {name: rate.round(4).tolist() for name, rate in rates.items()})
    return curves


def comparison(race: Race) -> list[Results]:
    """Of the learners that ran, in their usual order."""
    return [
        {
            "model": entry.request.learner.name,
            "cv_score": entry.search.score,
            "cv_std": entry.search.spread,
            "params": entry.search.winner.params,
            "rows": len(entry.search.task.data),
            "note": entry.remark,
        }
        for entry in race.entries
        if entry.search
    ]


def ranked(lines: list[Results], winner: str, metric: str) -> list[Results]:
    """The winner, and then the others by their score."""
    return sorted(lines, key=lambda line: (line["model"] != winner, -Metric(metric, 2).sign * line["cv_score"]))


def leaderboard(race: Race) -> list[Results]:
    """With those that did not run at the end."""
    blank: Results = {"cv_score": np.nan, "cv_std": None, "params": {}, "rows": 0}
    absent = [
        {"model": entry.request.learner.name} | blank | {"note": entry.remark}
        for entry in race.entries
        if not entry.search
    ]
    return ranked(comparison(race), race.best.learner.name, race.best.task.metric.name) + absent


def held_back_results(model: Model, X: Matrix, labels: Ints, metric: Metric | None = None) -> Results:
    """On a test file."""
    scores = model.host_scores(X)
    results = {"test_rows": len(X), "test_accuracy": float(np.mean(decide(scores) == labels))}
    results |= _by_class(labels, decide(scores), len(model.classes))
    if metric:
        results["test_score"] = metric.overall(scores, labels, model.log_probabilities)
    if isinstance(module := model.module, TreeVotes):
        votes, classes = host(module.voter(model.backend)(module.reader()(X))), len(model.classes)
        accuracies, tallies = (votes == labels[:, None]).mean(0), np.zeros((len(X), classes), np.int32)
        for tree in votes.T:
            tallies[np.arange(len(X)), tree] += 1
        results |= {"tree_accuracy_mean": float(accuracies.mean()), "tree_accuracy_variance": float(accuracies.var())}
        results["vote_accuracy"] = float(np.mean(tallies.argmax(1) == labels))
    return results


def is_number(value: float | None) -> bool:
    """JSON has null where memory has NaN."""
    return value is not None and value == value
