"""The `train` and `cv` commands."""

import argparse
import hashlib
import platform
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import scipy
import torch

from torch_hw import __version__
from torch_hw.cli import flags
from torch_hw.cli.console import progress_bar
from torch_hw.data.formats.badges import built_in
from torch_hw.data.matrix import Matrix
from torch_hw.data.options import TableOptions
from torch_hw.data.reading import Training, read_labelled, read_training
from torch_hw.data.source import Source
from torch_hw.learners import LEARNERS
from torch_hw.learners.base import Learner
from torch_hw.learners.model import Model, Prepared
from torch_hw.learners.model import train as train_model
from torch_hw.learners.options import options_of
from torch_hw.report.results import Results, held_back_results, model_results, search_results
from torch_hw.report.summary import summary
from torch_hw.report.text import csv_text
from torch_hw.runtime import files, notes, team
from torch_hw.runtime.context import named_device
from torch_hw.runtime.errors import InputError
from torch_hw.search.engine import TIE_DIGITS, Search, search
from torch_hw.search.grid import Axes, candidates_of, checked_axes, with_default_axes
from torch_hw.search.metrics import Metric
from torch_hw.search.splits import make_folds
from torch_hw.store import runs
from torch_hw.store.model_file import portable_settings, save_model
from torch_hw.store.runs import RunFolder


@dataclass(frozen=True)
class _Request:
    """A learner with the flags that apply to it."""

    learner: Learner[Any]
    settings: Any
    axes: Axes

    @classmethod
    def of(cls, learner: Learner[Any], given: Axes) -> "_Request":
        own = {name: values for name, values in given.items() if name in options_of(learner.settings)}
        settings = learner.settings.checked({name: values[0] for name, values in own.items()})
        if settings.device != "auto":
            named_device(settings.device)
        axes = {
            name: values
            for name, values in own.items()
            if len(values) > 1 or (name in learner.lane_settings and values != ["auto"])
        }
        return cls(learner, settings, checked_axes(learner, axes))


@dataclass(frozen=True)
class _Inputs:
    training: Training
    test: tuple[Matrix, np.ndarray] | None
    record: dict[str, Any]  # each file's name and hash

    @classmethod
    def read(cls, args: argparse.Namespace, settings: Any) -> "_Inputs":
        source = built_in("train") if args.train is None else Source(args.train, args.encoding)
        table = TableOptions(
            args.label, args.ignore, args.text, getattr(args, "group", None), args.words, (), args.header, args.dates
        )
        # In LIBSVM's layout for a precomputed kernel, index 0 is the row's number and no feature.
        base = getattr(settings, "kernel", None) == "precomputed"
        training, test = read_training(source, settings.dtype, args.format, table, base), None
        record = {"train": {"file": source.name, "sha256": source.digest}}
        if args.test is not None or args.train is None:
            source = built_in("test") if args.test is None else Source(args.test, args.encoding)
            test, record["test"] = (
                read_labelled(source, training.schema, training.data.X.width, settings.dtype),
                {"file": source.name, "sha256": source.digest},
            )
        return cls(training, test, record)


def train(arguments: Sequence[str], program: str) -> None:
    args, given = flags.parse(arguments, program, searching=False)
    request, started = _Request.of(LEARNERS[args.model], given), time.perf_counter()
    with RunFolder(args.out, f"train-{args.model}") as folder:
        inputs = _Inputs.read(args, request.settings)
        prepared = Prepared.of(inputs.training.data, request.learner)
        with progress_bar("training") as progress:
            model = train_model(
                request.learner, request.settings, prepared, inputs.training.schema, progress, trace=True
            )
        results = _write_run(folder, [program, *arguments], args, inputs, model, {}, None, started)
    print(runs.to_json(results) if args.json else summary(results))


def cv(arguments: Sequence[str], program: str) -> None:
    args, given = flags.parse(arguments, program, searching=True)
    started = time.perf_counter()
    with team.join() as ranks, notes.silenced(not ranks.leads):
        requests = [_Request.of(LEARNERS[name], given) for name in (LEARNERS if args.model == "all" else [args.model])]
        with RunFolder(args.out, f"cv-{args.model}") if ranks.leads else nullcontext() as folder:
            inputs = _Inputs.read(args, requests[0].settings)
            metric = Metric.named(args.metric, inputs.training.data.classes, args.positive)
            searches, folds = _search_all(requests, args, inputs, metric, ranks)
            if folder is None:
                return
            best = max(searches, key=lambda result: result.means[result.best].round(TIE_DIGITS))
            best.note_edges()
            found = search_results(best, metric, folds)
            if args.model == "all":
                found["comparison"] = [_headline(result) for result in searches]
            files.write(folder.file(runs.SCORES), _scores_csv(searches))
            with progress_bar("refitting") as progress:
                model = best.refit(inputs.training.schema, progress, trace=True)
            results = _write_run(folder, [program, *arguments], args, inputs, model, found, metric, started)
    print(runs.to_json(results) if args.json else summary(results))


def _search_all(
    requests: list[_Request], args: argparse.Namespace, inputs: _Inputs, metric: Metric, ranks: team.Team
) -> tuple[list[Search], int]:
    """Every learner's search on the same folds, and the number of those."""
    data = inputs.training.data
    folds = make_folds(args.folds, data, requests[0].settings.random_state, inputs.training.groups)
    searches, obstacle = [], ValueError()
    for request in requests:
        learner, prepared = request.learner, Prepared.of(data, request.learner)
        try:
            grids = with_default_axes(learner, request.settings, prepared.filled, request.axes)
            candidates = candidates_of(learner, request.settings, prepared.filled, grids)
            task = (
                inputs.record["train"]["sha256"],
                inputs.training.schema,
                metric,
                grids,
                portable_settings(request.settings),
            )
            ranks.agree(hashlib.sha256(repr(task).encode() + folds.owners.tobytes()).digest())
            with progress_bar(f"searching {learner.name}", ranks.leads) as progress:
                searches.append(search(learner, prepared, candidates, [folds], metric, progress, ranks))
        except InputError as error:
            # Alone, a comparison can go on without one learner. Ranks must not fall out of step.
            if len(requests) == 1 or ranks.size > 1:
                raise
            obstacle = error
            notes.note(f"{learner.name} is left out: {error}")
    if not searches:
        raise obstacle
    return searches, len(folds)


def _headline(result: Search) -> Results:
    best = result.best
    return {
        "model": result.learner.name,
        "cv_score": result.means[best],
        "cv_std": result.deviations[best],
        "params": result.candidates[best].params,
    }


def _scores_csv(searches: Sequence[Search]) -> str:
    names = list(dict.fromkeys(name for result in searches for c in result.candidates for name in c.point | c.params))
    count = searches[0].fold_scores.shape[1]
    rows: list[list[Any]] = [
        ["model", *names, "mean", "std", *([f"fold_{n + 1}" for n in range(count)] if count > 1 else ["pooled"])]
    ]
    for result in searches:
        numbers = np.column_stack([result.means, result.deviations, result.fold_scores]).tolist()
        for candidate, row in zip(result.candidates, numbers):
            rows.append([result.learner.name, *map((candidate.point | candidate.params).get, names), *row])
    return csv_text(rows)


def _write_run(
    folder: RunFolder,
    command: list[str],
    args: argparse.Namespace,
    inputs: _Inputs,
    model: Model,
    found: Results,
    metric: Metric | None,
    started: float,
) -> Results:
    results = {"run": str(folder.path)} | model_results(model, inputs.training.data) | found
    if inputs.test:
        results |= held_back_results(model, *inputs.test, metric)
    results["seconds"] = round(time.perf_counter() - started, 3)
    versions = {"torch_hw": __version__, "python": platform.python_version()}
    versions |= {module.__name__: str(module.__version__) for module in (torch, np, numba, scipy)}
    record = {
        "command": command,
        "model": model.learner.name,
        "seed": model.settings.random_state,
        "settings": model.settings.as_dict(),
    }
    folder.write_json(
        runs.SETTINGS, record | {"device": str(model.runtime.device), "data": inputs.record, "versions": versions}
    )
    if args.plot:
        from torch_hw.report.plots import save_run_plots  # matplotlib loads only when asked for

        save_run_plots(results, folder.file)
    folder.write_json(runs.METRICS, results)
    save_model(model, folder.file(runs.MODEL))  # last, so that a folder with a model is a whole run
    return results
