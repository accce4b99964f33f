"""The settings of the SVM's update, and what "auto" means for each, for any learner that makes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from torch_hw.backends.lanes import Lanes, Rule, Schedule
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import class_weights
from torch_hw.features.scaling import has_unit_rows
from torch_hw.learners import options
from torch_hw.learners.base import Axes, rounded
from torch_hw.learners.options import is_auto, or_auto
from torch_hw.runtime.context import Runtime

RUN_SETTINGS = ("average", "epochs", "multiclass")  # those that tell the default run from the textbook's
FEWEST_STEPS, _TEXTBOOK_EPOCHS = 100_000, 10
MOST_PAIRED_CLASSES, WIDEST_PAIRED = 60, 100


@dataclass(eq=False, repr=False)
class SgdSettings(options.Settings):
    C: Any = options.option("auto", or_auto(options.POSITIVE), "weight of the mean hinge loss against the regulariser")
    rho0: Any = options.option(
        "auto", or_auto(options.POSITIVE), "the first learning rate; giving it selects the textbook run"
    )
    epochs: Any = options.option("auto", or_auto(options.EPOCHS), "passes over the training rows")
    fit_intercept: bool = options.option(True, options.boolean, "leave out the intercept, a constant feature of 1")
    shuffle: bool = options.shuffle()
    average: Any = options.option(
        "auto", or_auto(options.boolean), "predict with the mean of the weights, or the last", kw_only=True
    )


def multiclass() -> Any:
    check = options.one_of("auto", "ovr", "ovo")
    return options.option(
        "auto", check, "ovr (each class against the rest), ovo (pairs of classes) or auto", kw_only=True
    )


def has_pairs(settings: options.Settings, classes: int) -> bool:
    return classes > 2 and getattr(settings, "multiclass", None) == "ovo"


class Rates(NamedTuple):
    """A learner's default run, in units in which a row's mean squared length q is 1."""

    C: Sequence[float]  # over the number of rows
    steps: Sequence[float]  # the first, rho0 * C
    single: tuple[float, float]  # both, for a fit with no search


LINEAR = Rates((0.03, 0.3, 3, 30, 300), (0.2, 1, 3), (10, 1))


def default_axes(settings: SgdSettings, data: Dataset, q: float, rates: Rates = LINEAR) -> Axes:
    rows = len(data)
    if len(data.classes) > MOST_PAIRED_CLASSES:  # each class is then rare, and needs the longer steps
        rates = rates._replace(C=rates.C[-2:], steps=rates.steps[1:])
    axes = {"C": np.multiply(rates.C, max(rows, 100)), "step": np.array(rates.steps)}
    if not is_auto(settings.rho0) or settings.average is False:
        axes = {"C": np.geomspace(10, max(1e5, 100 * rows), 6), "step": np.geomspace(0.003, 1, 6)}
    if not is_auto(settings.rho0):
        del axes["step"]
    return {name: [rounded(value / q) for value in values] for name, values in axes.items()}


def resolve[S: SgdSettings](
    settings: S, point: dict[str, Any], data: Dataset, measure_q: Callable[[S], float], rates: Rates = LINEAR
) -> S:
    settings = replace(settings, **{name: value for name, value in point.items() if name not in ("step", "rows")})
    rows, is_textbook = point.get("rows", len(data)), not is_auto(settings.rho0)
    if is_auto(settings.average):
        settings.average = not is_textbook
    if is_auto(settings.epochs):
        settings.epochs = _TEXTBOOK_EPOCHS if is_textbook else max(_TEXTBOOK_EPOCHS, -(-FEWEST_STEPS // rows))
    if is_auto(getattr(settings, "multiclass", None)):
        # A pair's few rows are too easily parted by very many words, or by embeddings.
        is_wide = data.X.width > WIDEST_PAIRED and (data.X.sparse or has_unit_rows(data))
        suits_pairs = len(data.classes) <= MOST_PAIRED_CLASSES and not is_wide
        settings = replace(settings, multiclass="ovo" if suits_pairs and not is_textbook else "ovr")  # type: ignore[call-arg]
    if is_textbook and not is_auto(settings.C):
        return settings
    q = measure_q(settings)
    C, step = rates.single
    if is_textbook or not settings.average:
        # With no mean to smooth it, a longer run takes a smaller step, which leaves less noise in the last w.
        C, step = 10, min(1.0, 30 / (rows * settings.epochs) ** 0.5)
    step = point.get("step") or rounded(step / q)
    if is_auto(settings.C):
        settings.C = rounded(step / settings.rho0 if is_textbook else C * max(100, rows) / q)
    if not is_textbook:
        settings.rho0 = min(1.0, rounded(step / settings.C))
    return settings


def schedule(rows: int, settings: Any, first_step: int = 0) -> Schedule:
    return Schedule(rows, settings.epochs, settings.random_state, settings.shuffle, first_step)


def weighted_lanes(
    data: Dataset,
    folds: Folds,
    settings: options.Settings,
    rates: Sequence[tuple[float, float]],
    rule: Rule,
    runtime: Runtime,
) -> Lanes:
    """`rates` holds each candidate's C and rho0."""
    by_row = None if data.weights is None else data.weights.astype(runtime.host_dtype)
    by_class = None
    if settings.class_weight:
        by_class = class_weights(settings.class_weight, data.classes, folds.training_totals(data))
    classes, (C, rho0) = len(data.classes), np.array(rates).T
    pairs = has_pairs(settings, classes)
    return Lanes(data.labels, folds.owners, classes, len(folds), C, rho0, rule, pairs, by_row, by_class)


def lanes(data: Dataset, folds: Folds, candidates: Sequence[SgdSettings], runtime: Runtime) -> Lanes:
    shared = candidates[0]
    rule = Rule(intercept=float(shared.fit_intercept), averaged=shared.average / 2)
    return weighted_lanes(data, folds, shared, [(settings.C, settings.rho0) for settings in candidates], rule, runtime)


def visits(settings: SgdSettings, rows: int) -> int:
    """About how many the same settings would make on that many rows."""
    return max(FEWEST_STEPS, _TEXTBOOK_EPOCHS * rows) if settings.average else settings.epochs * rows
