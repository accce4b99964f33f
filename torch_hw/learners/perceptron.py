"""The kernel perceptron.

Keep a mistake count alpha for each example. The score of x is sum(alpha[i] * y[i] * K(x[i], x)), and
whenever y[j] * score(x[j]) <= 0, alpha[j] grows by 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_hw.data.dataset import Dataset, Folds
from torch_hw.data.labels import output_count, signs
from torch_hw.data.matrix import Matrix, check_compressed
from torch_hw.features import kernels
from torch_hw.features.gram import Gram
from torch_hw.features.kernels import Kernel
from torch_hw.features.points import expand, points_of
from torch_hw.features.scaling import learn_scaler, scaled, scaled_groups, spread_after_scaling
from torch_hw.learners import options
from torch_hw.learners.base import Learner, Scorer, State, StateReader, rounded, scaler_of, scaler_state
from torch_hw.loops import perceptron
from torch_hw.loops.lanes import Course, Lanes
from torch_hw.loops.products import linear_scores
from torch_hw.runtime import threads
from torch_hw.runtime.context import Runtime, host
from torch_hw.runtime.errors import InputError

MOST_ROWS = 250_000


def _kernel_name(value: Any) -> Any:
    if isinstance(value, str) and value == "polynomial":
        return "poly"
    return value if callable(value) else options.one_of(*kernels.NAMES)(value)


@dataclass(eq=False, repr=False)
class PerceptronSettings(options.Settings):
    kernel: Any = options.option("rbf", _kernel_name, "rbf, poly, linear or precomputed")
    gamma: Any = options.option(
        "auto", options.POSITIVE_OR_AUTO, "in exp(-gamma |u - v|²) and (gamma u·v + coef0)^degree"
    )
    degree: int = options.option(3, options.whole(1, 100), "of the polynomial kernel")
    coef0: float = options.option(1.0, options.FINITE, "the polynomial kernel's constant")
    epochs: int = options.epochs()
    average: bool = options.option(True, options.boolean, "predict with the last alpha, not its average over all steps")
    scale: str = options.scale()
    shuffle: bool = options.shuffle()


def _kernel(settings: PerceptronSettings) -> Kernel:
    """Without the settings that this kernel ignores, so that equal kernels are trained once."""
    if settings.kernel == "poly":
        return Kernel("poly", settings.gamma, settings.degree, settings.coef0)
    return Kernel("rbf", settings.gamma) if settings.kernel == "rbf" else Kernel(settings.kernel)


def _scale_mode(settings: PerceptronSettings) -> str:
    return "none" if settings.kernel == "precomputed" else settings.scale


class Perceptron(Learner[PerceptronSettings]):
    name = "perceptron"
    title = "kernel perceptron"
    settings = PerceptronSettings
    lane_settings = ("gamma", "degree", "coef0", "average")
    cure_for_divergence = "lower gamma or degree"
    ranks_share_folds = False
    widest_kept = 1 << 21  # empty columns cost it little, and a test row's distance depends on them

    def _natural_gamma(self, settings: PerceptronSettings, data: Dataset) -> float:
        """The gamma at which a typical squared distance, or inner product with itself, is about 1."""
        length, variance = spread_after_scaling(data, settings.scale, centre=True)
        return 1 / ((variance if settings.kernel == "rbf" else length) or 1.0)

    def default_axes(self, settings: PerceptronSettings, data: Dataset) -> dict[str, list[Any]]:
        if settings.kernel not in ("rbf", "poly"):
            return {}
        gammas = [rounded(self._natural_gamma(settings, data) * times) for times in (0.1, 0.3, 1, 3, 10, 30)]
        return {"gamma": gammas} | ({"degree": [2, 3, 4]} if settings.kernel == "poly" else {})

    def settle(self, settings: PerceptronSettings, data: Dataset, point: dict[str, Any]) -> PerceptronSettings:
        settings = replace(settings, **point)
        if len(data) > MOST_ROWS:
            raise InputError(
                f"{len(data):,} rows are past the kernel perceptron's limit of {MOST_ROWS:,}, as its time grows "
                "with their square; use a sample or another model"
            )
        if settings.kernel == "precomputed" and len(data) != data.X.width:
            raise InputError(f"a precomputed kernel must be a square matrix, not {data.X.shape}")
        if settings.gamma == "auto" and settings.kernel in ("rbf", "poly"):
            settings.gamma = rounded(self._natural_gamma(settings, data))
        return settings

    def complexity(self, settings: PerceptronSettings) -> tuple[float, ...]:
        kernel = _kernel(settings)
        return kernel.degree, kernel.gamma, settings.epochs

    def seconds(self, settings: PerceptronSettings, data: Dataset, fits: int) -> tuple[float, float]:
        pairs, visits = len(data) ** 2, len(data) * settings.epochs
        cpu = pairs * (data.X.row_size * 3e-11 + fits * data.outputs * settings.epochs * 5e-11 + 2e-9)
        return cpu, visits * 3e-6 + pairs * (data.X.width * 1e-13 + settings.epochs * 5e-11)

    def _train(
        self, X: Matrix, data: Dataset, folds: Folds, candidates: Sequence[PerceptronSettings], runtime: Runtime
    ) -> Iterator[tuple[list[Kernel], slice, perceptron.Tally]]:
        """The distinct kernels, and their tally for each span of folds, with a lane for each (fold, output)."""
        shared, distinct = candidates[0], list(dict.fromkeys(map(_kernel, candidates)))
        course = Course(data.labels, shared.epochs, shared.random_state, shared.shuffle)
        mean_scores = len(folds.rows) > 0 and any(settings.average for settings in candidates)
        fold_bytes = len(distinct) * data.outputs * len(X) * perceptron.BYTES_A_CELL
        spans = threads.spans(len(folds), runtime.budget // 4 // fold_bytes)
        gram = Gram(X, distinct, runtime)
        for span in spans:
            fold, output = np.indices((span.stop - span.start, data.outputs), np.int32).reshape(2, -1)
            lanes = Lanes(folds.owners, fold + span.start, signs(len(data.classes))[:, output])
            share = runtime.part((span.stop - span.start) / len(folds))
            yield distinct, span, perceptron.train(gram, lanes, course, share, mean_scores)

    def fit(self, data: Dataset, settings: PerceptronSettings, runtime: Runtime, trace: bool) -> State:
        scaler = learn_scaler(data, _scale_mode(settings), centre=True)
        X = scaled(data.X, scaler)
        ((_, _, tally),) = self._train(X, data, Folds.whole(len(X)), [settings], runtime)
        if not np.isfinite(host(tally.scores)).all():
            raise InputError(f"the kernel's values are not finite in {settings.dtype}; {self.cure_for_divergence}")
        support = tally.alpha[0].any(0).nonzero()[:, 0]
        rows = host(support)
        alpha = (tally.mean_alpha if settings.average else tally.alpha)[0][:, support].T
        y = runtime.tensor(signs(len(data.classes))[data.labels[rows]], runtime.dtype)
        state = {"support": support, "alpha": tally.alpha[0][:, support].T, "coefficients": alpha * y}
        state |= {"mistakes": tally.mistakes[0].T} | scaler_state(scaler, runtime)
        if settings.kernel != "precomputed":
            kept = X.take(rows)
            kept = kept if kept.values.size else kept.to_dense()
            parts = ("values", "indices", "indptr") if kept.sparse else ("values",)
            state |= {f"support_{part}": runtime.tensor(getattr(kept, part)) for part in parts}
        return {name: tensor.contiguous() for name, tensor in state.items()}

    def scorer(self, state: State, settings: PerceptronSettings, width: int, runtime: Runtime) -> Scorer:
        if settings.kernel == "precomputed":
            support, weights = host(state["support"]), state["coefficients"].to(runtime.precise)
            table = torch.nn.functional.pad(weights, (0, 0, 0, 1)).unsqueeze(1)
            return lambda X: linear_scores(X.select_columns(support), table, runtime).to(runtime.dtype)
        kernel, scaler, coefficients = _kernel(settings), scaler_of(state), state["coefficients"].T.contiguous()
        points = points_of(_support_rows(state, width), [kernel], runtime)
        return lambda X: expand(points, kernel, coefficients, scaled(X, scaler))

    def held_out_scores(
        self, data: Dataset, folds: Folds, candidates: Sequence[PerceptronSettings], runtime: Runtime, out: Tensor
    ) -> None:
        for X, group, slots in scaled_groups(data, folds, _scale_mode(candidates[0]), centre=True):
            share = runtime.part(len(group) / len(folds))
            for distinct, span, tally in self._train(X, data, group, candidates, share):
                own, by_fold = group.slots(span), (len(distinct), -1, data.outputs, len(X))
                fold, rows = runtime.tensor(group.fold_of_slot[own] - span.start), runtime.tensor(group.rows[own])
                broken = (tally.scores.view(by_fold).sum(3) * 0).transpose(0, 1)[fold]  # NaN where a lane overflowed
                position = {kernel: at for at, kernel in enumerate(distinct)}
                for average, scores in (False, tally.scores), (True, tally.mean_scores):
                    chosen = [at for at, settings in enumerate(candidates) if settings.average == average]
                    if chosen and scores is not None:
                        held = scores.view(by_fold)[:, fold, :, rows] + broken
                        out[slots][own, chosen] = held[:, [position[_kernel(candidates[at])] for at in chosen]]

    def check(self, state: StateReader, settings: PerceptronSettings, width: int, classes: int) -> None:
        outputs = output_count(classes)
        count = len(state.read_columns("support", width if settings.kernel == "precomputed" else MOST_ROWS, "support"))
        state.read("alpha", count, outputs, dtype=torch.int32)
        state.read("coefficients", count, outputs)
        state.read("mistakes", "epochs", outputs, dtype=torch.int64)
        state.read_scaler(width)
        if _kernel(settings).gamma == "auto":
            raise InputError("gamma is not a number")
        if "support_indptr" in state:
            values, indices = (
                state.read("support_values", "stored"),
                state.read("support_indices", "stored", dtype=torch.int32),
            )
            indptr = state.read("support_indptr", count + 1, dtype=torch.int64)
            check_compressed(values.numpy(), indices.numpy(), indptr.numpy(), count, width)
        elif settings.kernel != "precomputed":
            state.read("support_values", count, width)

    def telling_settings(self, settings: PerceptronSettings) -> list[str]:
        return ["kernel", *{"rbf": ["gamma"], "poly": ["gamma", "degree", "coef0"]}.get(settings.kernel, []), "average"]

    def curve(self, state: State) -> tuple[str, np.ndarray] | None:
        return "mistakes", host(state["mistakes"].sum(1))


def _support_rows(state: State, width: int) -> Matrix:
    """The scaled examples on which the perceptron erred."""
    values = host(state["support_values"])
    if "support_indptr" not in state:
        return Matrix.dense(values)
    shape = (len(state["support"]), width)
    return Matrix.csr(shape, values, host(state["support_indices"]), host(state["support_indptr"]))
