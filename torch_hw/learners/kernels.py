"""What the learners over a Gram matrix share: kernels as settings, the sweep, and the support."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torch_hw.backends.base import Backend
from torch_hw.backends.gram import Gram
from torch_hw.backends.lanes import Expansions, Lanes, Schedule
from torch_hw.backends.reference import ReferenceBackend
from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import output_count
from torch_hw.data.matrix import Matrix
from torch_hw.features.kernels import NAMES, Kernel
from torch_hw.features.scaler import scaled
from torch_hw.features.scaling import OFFSETS, Learned, Scaling, learn_scaling
from torch_hw.features.tails import LogScale, on_log_scale
from torch_hw.learners import options, sgd
from torch_hw.learners.base import Axes, Learner, Seconds, Size, rounded
from torch_hw.learners.options import is_auto, or_auto
from torch_hw.modules.base import Shape, Tensors, scaler_tensors, vote
from torch_hw.modules.kernel import Expansion, pair_margins
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import Ints, copy_into, host
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.memory import PIECE, SIDE

_TABLES_A_LANE = 10  # of a number for each row
_BASE_BYTES_A_PIECE = 1 << 24


def _kernel_name(value: Any) -> Any:
    if isinstance(value, str) and value == "polynomial":
        return "poly"
    return value if callable(value) else options.one_of(*NAMES)(value)


@dataclass(eq=False, repr=False)
class KernelSettings(options.Settings):
    kernel: Any = options.option("rbf", _kernel_name, "rbf, poly, linear or precomputed")
    gamma: Any = options.option(
        "auto", or_auto(options.POSITIVE), "in exp(-gamma |u - v|²) and (gamma u·v + coef0)^degree"
    )
    degree: Any = options.option("auto", or_auto(options.whole(1, 100)), "of the polynomial kernel")
    coef0: float = options.option(1.0, options.FINITE, "the polynomial kernel's constant")


def kernel_of(settings: KernelSettings) -> Kernel:
    """Without the settings that this kernel ignores, so that equal kernels are trained once."""
    if settings.kernel == "poly":
        return Kernel("poly", settings.gamma, settings.degree, settings.coef0)
    return Kernel("rbf", settings.gamma) if settings.kernel == "rbf" else Kernel(settings.kernel)


def scaling_of(settings: Any) -> Scaling:
    is_rbf, mode = settings.kernel == "rbf", "none" if settings.kernel == "precomputed" else settings.scale
    centre = is_rbf or getattr(settings, "fit_intercept", True)
    return Scaling(OFFSETS if is_rbf and mode == "none" else mode, settings.dtype, centre, shift_is_free=is_rbf)


def _learn_scaling(data: Dataset, settings: KernelSettings) -> tuple[Matrix, LogScale | None, Learned]:
    """The rows on their log scale, that scale if there is one, and the scaling that follows it."""
    scaling, log_scale = scaling_of(settings), None
    if (settings.kernel, scaling.mode) == ("rbf", "auto"):
        data, log_scale = on_log_scale(data, scaling)
    return data.X, log_scale, learn_scaling(data, scaling)


def scaled_rows(data: Dataset, settings: KernelSettings) -> Matrix:
    """A search shares this scaling, which never saw a label, among its folds, and so it shares the Gram matrix."""
    X, _, learned = _learn_scaling(data, settings)
    return scaled(X, learned.scaler, settings.dtype)


class Trained(NamedTuple):
    """Each is [kernels, folds, variants, ...]. With pairs, the rows are in the order of their classes."""

    coefficients: Tensor  # [outputs, rows], or with pairs [classes, rows]
    intercepts: Tensor  # [outputs]
    found: Expansions | None  # unless there are pairs


class KernelLearner[S: KernelSettings](Learner[S]):
    cure_for_divergence = "lower gamma or degree"
    ranks_share_folds = False
    most_rows = 250_000
    widest_kept = 1 << 21  # empty columns cost it little, and a test row's distance depends on them

    @abstractmethod
    def variant(self, settings: S) -> tuple[float, ...]:
        """What tells a candidate from others with its kernel."""

    @abstractmethod
    def lanes(self, data: Dataset, folds: Folds, candidates: Sequence[S], backend: Backend) -> Lanes:
        """For candidates that are distinct variants."""

    @abstractmethod
    def coefficients(self, found: Expansions, folds: int, candidates: Sequence[S]) -> Tensor:
        """Those that predict: [kernels, a lane for each (fold, candidate, output), rows]."""

    def _natural_gamma(self, settings: S, data: Dataset) -> float:
        """The gamma at which a typical squared distance, or inner product with itself, is about 1."""
        *_, learned = _learn_scaling(data, settings)
        length, variance = learned.spread
        return 1 / ((variance if settings.kernel == "rbf" else length) or 1.0)

    def kernel_axes(self, settings: S, data: Dataset, gammas: Sequence[float]) -> Axes:
        if settings.kernel not in ("rbf", "poly"):
            return {}
        values = [rounded(self._natural_gamma(settings, data) * times) for times in gammas]
        return {"gamma": values} | ({"degree": [2, 3, 4]} if settings.kernel == "poly" else {})

    def resolve_kernel(self, settings: S, data: Dataset) -> S:
        if len(data) > self.most_rows:
            raise InputError(
                f"{len(data):,} rows are past the {self.title}'s limit of {self.most_rows:,}, as its time grows "
                "with their square; use a sample or another model"
            )
        if settings.kernel == "precomputed" and len(data) != data.X.width:
            raise InputError(f"a precomputed kernel must be a square matrix, not {data.X.shape}")
        derives_gamma = is_auto(settings.gamma) and settings.kernel in ("rbf", "poly")
        gamma = rounded(self._natural_gamma(settings, data)) if derives_gamma else settings.gamma
        return replace(settings, gamma=gamma, degree=3 if is_auto(settings.degree) else settings.degree)

    def kernel_seconds(self, candidates: Sequence[S], size: Size, visits: int) -> Seconds:
        kernels, pairs = len(set(map(kernel_of, candidates))), sgd.has_pairs(candidates[0], size.classes)
        groups, rows = (size.classes - 1, 2 * size.rows / size.classes) if pairs else (1, size.rows)
        lanes = size.folds * len(candidates) * (1 if pairs else output_count(size.classes))
        passes = 2 if rows < 20_000 else visits / size.rows / 2  # over the base, which is then no longer cached
        base = size.rows**2 * (passes * (5e-10 + size.row_size * 2.5e-11) + kernels * 5e-10)
        lane_visit = 2e-9 * (1 + (lanes * rows / 2e6) ** 0.6)  # the lanes' scores outgrow the caches
        stepping = min(1, 3 / size.classes) * rows * (kernels * 1.5e-10 + lanes * 1.5e-11)
        training = visits * groups * (kernels * 3e-8 + lanes * lane_visit + stepping)
        scoring = size.rows**2 * size.classes * len(candidates) * 3e-11
        cpu = base + training + scoring + pairs * size.classes**2 * 2e-3
        gpu = visits * groups * (1e-6 + rows * (kernels + lanes / 8) * 2e-12) + size.rows**2 * size.width * 1e-13
        return Seconds(cpu, gpu + pairs * size.classes**2 * 1e-2)  # each pair records a graph

    def module(self, settings: S, shape: Shape, tensors: Tensors) -> Expansion:
        return Expansion(shape._replace(pairs=sgd.has_pairs(settings, shape.classes)), tensors, kernel_of(settings))

    def steps(self, data: Dataset, settings: S, backend: ReferenceBackend, output: int) -> Iterator[Any]:
        lanes = self.lanes(data, Folds.whole(len(data)), [settings], backend)
        gram = Gram(scaled_rows(data, settings), [kernel_of(settings)], backend, cache=False)
        return backend.run(backend.gram_matrix(gram, 0, lanes), lanes, output, sgd.schedule(len(data), settings))

    def _train(self, gram: Gram, lanes: Lanes, schedule: Schedule, variants: Sequence[S], backend: Backend) -> Trained:
        """With pairs, `gram` has the rows in the order of their classes."""
        shape, intercept = (len(gram.kernels), lanes.folds, len(variants), -1), lanes.rule.intercept
        if not lanes.pairs:
            found = backend.train_kernel(gram, lanes, schedule)
            coefficients = self.coefficients(found, lanes.folds, variants).reshape(*shape, len(gram.X))
            return Trained(coefficients, intercept * coefficients.sum(-1), found)
        order, starts = _by_class(lanes.labels, lanes.classes)
        table = backend.zeros(*shape[:3], lanes.classes, len(order))
        intercepts = backend.zeros(*shape[:3], len(lanes.sides))
        share = backend.part(1 / len(lanes.sides))

        def train(output: int) -> None:
            one, other = (slice(starts[label], starts[label + 1]) for label in lanes.sides[output])
            if len(places := np.r_[one, other]):
                own, rows = Gram(_among(gram.X, places, gram.kernels[0]), gram.kernels, share), order[places]
                found = share.train_kernel(own, lanes.of_pair(rows, lanes.sides[output]), schedule.of_rows(rows))
                coefficients = self.coefficients(found, lanes.folds, variants).reshape(shape)
                split = one.stop - one.start
                copy_into(table[..., lanes.sides[output, 1], one], coefficients[..., :split])
                copy_into(table[..., lanes.sides[output, 0], other], coefficients[..., split:])
                intercepts[..., output] = intercept * coefficients.sum(-1)

        largest = np.sort(np.diff(starts))[-2:].sum() ** 2 * backend.dtype.itemsize
        at_once = backend.memory.fits(largest * threads.count(), SIDE) and len(lanes.sides) >= 2 * threads.count()
        backend.each(train, range(len(lanes.sides)), at_once * len(lanes) * schedule.rows * schedule.epochs)
        return Trained(table, intercepts, None)

    def _gram(self, data: Dataset, candidates: Sequence[S], backend: Backend) -> tuple[Gram, Ints, Ints]:
        """With the order of its rows, and where their runs start: one for each class if there are pairs."""
        X, kernels = scaled_rows(data, candidates[0]), list(dict.fromkeys(map(kernel_of, candidates)))
        if not sgd.has_pairs(candidates[0], len(data.classes)):
            return Gram(X, kernels, backend), np.arange(len(X)), np.array([0, len(X)])
        order, starts = _by_class(data.labels, len(data.classes))
        return Gram(_among(X, order, kernels[0]), kernels, backend, cache=False), order, starts

    def fit(self, data: Dataset, settings: S, backend: Backend, curve: bool) -> Tensors:
        gram, order, starts = self._gram(data, [settings], backend)
        lanes = self.lanes(data, Folds.whole(len(data)), [settings], backend)
        trained = self._train(gram, lanes, sgd.schedule(len(data), settings), [settings], backend)
        coefficients = host(trained.coefficients[0, 0, 0])
        if not np.isfinite(coefficients).all():
            raise InputError(f"the scores are not finite in {settings.dtype}; {self.cure_for_divergence}")
        support = np.flatnonzero(coefficients.any(0)) if coefficients.any() else np.zeros(1, np.int64)
        arrays = {"support": order[support], "coefficients": coefficients[:, support].T}
        arrays |= {"class_starts": np.searchsorted(support, starts)} if lanes.pairs else {}
        if settings.kernel != "precomputed":
            kept = gram.X.take(support)
            kept = kept if kept.values.size else kept.to_dense()
            parts = ("values", "indices", "indptr") if kept.sparse else ("values",)
            arrays |= {f"support_{part}": getattr(kept, part) for part in parts}
            arrays["support"] = arrays["support"] if data.origin is None else data.origin[arrays["support"]]
        _, log_scale, learned = _learn_scaling(data, settings)
        arrays |= {} if log_scale is None else {"log_scale": log_scale.table}
        tensors = {name: backend.tensor(array) for name, array in arrays.items()}
        tensors |= scaler_tensors(learned.scaler, backend)
        return tensors | self.own_tensors(trained, lanes, support, backend)

    @abstractmethod
    def own_tensors(self, trained: Trained, lanes: Lanes, support: Ints, backend: Backend) -> Tensors:
        """What only this learner keeps of a single fit."""

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[S], backend: Backend, out: Tensor
    ) -> None:
        gram, order, starts = self._gram(data, candidates, backend)
        variants: dict[Kernel, dict[tuple[float, ...], S]] = {}
        for settings in candidates:
            variants.setdefault(kernel_of(settings), {}).setdefault(self.variant(settings), settings)
        sweeps: dict[tuple[tuple[float, ...], ...], list[Kernel]] = {}  # kernels that have the same variants
        for kernel, own in variants.items():
            sweeps.setdefault(tuple(own), []).append(kernel)
        schedule, places = sgd.schedule(len(data), candidates[0]), order.argsort()
        for keys, kernels in sweeps.items():
            chosen = [at for at, settings in enumerate(candidates) if kernel_of(settings) in kernels]
            cells = [
                kernels.index(kernel_of(candidates[at])) * len(keys) + keys.index(self.variant(candidates[at]))
                for at in chosen
            ]
            gram, own_variants = copy.copy(gram), list(variants[kernels[0]].values())
            gram.kernels = kernels
            fold_bytes = len(kernels) * len(keys) * data.outputs * len(data) * _TABLES_A_LANE * backend.dtype.itemsize
            for span in backend.memory.spans(len(folds), fold_bytes, SIDE):
                some = folds.subset(span)
                share = backend.part(len(some) * len(chosen) / (len(folds) * len(candidates)))
                lanes = self.lanes(data, some, own_variants, backend)
                trained = self._train(gram, lanes, schedule, own_variants, share)
                out[folds.slots(span), chosen] = _scores(gram, trained, some, places, starts, backend)[:, cells]


def _by_class(labels: Ints, classes: int) -> tuple[Ints, Ints]:
    return labels.argsort(kind="stable"), np.append(0, np.bincount(labels, minlength=classes).cumsum())


def _among(X: Matrix, rows: Ints, kernel: Kernel) -> Matrix:
    return Matrix.dense(X.to_dense().values[np.ix_(rows, rows)]) if kernel.name == "precomputed" else X.take(rows)


def _scores(gram: Gram, trained: Trained, folds: Folds, places: Ints, starts: Ints, backend: Backend) -> Tensor:
    """[slots, (kernel, variant), outputs] held-out scores."""
    kernels, _, variants, columns, rows = trained.coefficients.shape
    coefficients, held = trained.coefficients.flatten(2, 3).contiguous(), backend.tensor(places[folds.rows])
    scores = backend.zeros(len(held), kernels * variants, columns)
    most = _BASE_BYTES_A_PIECE * (1 if held.is_cpu else 64)
    size = backend.memory.count(4 * rows * backend.dtype.itemsize, PIECE, most)

    def score(task: tuple[int, slice]) -> None:
        fold, slots = task
        base = gram.rows(held[slots])
        sums = backend.zeros(kernels, slots.stop - slots.start, len(starts) - 1, variants * columns)
        for kernel, own, factors in zip(gram.kernels, sums, coefficients[:, fold]):
            backend.add_kernel_sums(own, 0, base, kernel, factors, starts)
        sums = sums.unflatten(3, (variants, columns)).permute(1, 0, 3, 2, 4)
        margins = (pair_margins(sums) if len(starts) > 2 else sums[..., 0, :]) + trained.intercepts[:, fold]
        copy_into(scores[slots], (vote(margins, columns) if len(starts) > 2 else margins).flatten(1, 2))

    tasks = [
        (fold, slice(first + span.start, first + span.stop))
        for fold, first in enumerate(folds.starts[:-1].tolist())
        for span in threads.spans(int(folds.starts[fold + 1]) - first, size)
    ]
    backend.each(score, tasks, len(held) * (rows - 1000) * kernels)
    return scores
