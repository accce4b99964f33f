"""The `train`, `cv` and `repeat` commands."""

import argparse
import os
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import islice

from torch_hw import __version__
from torch_hw.cli import flags, main
from torch_hw.cli.console import Parser
from torch_hw.cli.inputs import Inputs, input_words
from torch_hw.cli.record import write_run, write_search
from torch_hw.learners import LEARNERS, training
from torch_hw.learners.base import Axes
from torch_hw.learners.prepared import Prepared
from torch_hw.report.results import Results, comparison, search_results
from torch_hw.report.summary import summary
from torch_hw.report.trace import trace_lines, trace_results
from torch_hw.runtime import notes, team
from torch_hw.runtime.context import share_of
from torch_hw.runtime.devices import named_device
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.progress import progress_bar
from torch_hw.search.advice import advise, finer_grid
from torch_hw.search.engine import Search, search
from torch_hw.search.grid import Request
from torch_hw.search.metrics import Metric
from torch_hw.search.race import Entry, Race, checked_budget, race
from torch_hw.search.splits import make_folds
from torch_hw.search.task import Task
from torch_hw.search.thresholds import checked_threshold
from torch_hw.store import runs
from torch_hw.store.runs import RunFolder

_SECONDS_TO_WRITE = 0.4  # of a budget, kept for the run's files


def _parse(arguments: Sequence[str], program: str, searching: bool) -> tuple[argparse.Namespace, Axes]:
    args, given = flags.parse(arguments, program, searching)
    args.command, args.started, args.earlier = [program, *arguments], time.perf_counter(), None
    named_device(given.get("device", ["auto"])[0])
    return args, given


def _read(args: argparse.Namespace, given: Axes, request: Request) -> tuple[Inputs, Results]:
    """With, for a repeated run, whether its data has changed."""
    inputs = Inputs.read(args, request.settings, given.get("kernel") == ["precomputed"])
    if args.earlier is None:
        return inputs, {}
    earlier = {part: own.get("sha256") for part, own in args.earlier.items()}
    changed = [own["file"] for part, own in inputs.record.items() if own["sha256"] != earlier.get(part)]
    for name in changed:
        notes.note(f"{name} has changed since that run, so the result may differ")
    return inputs, {"data_changed": bool(changed)}


def _show(args: argparse.Namespace, results: Results) -> None:
    print(runs.to_json(results) if args.json else "\n".join([*trace_lines(results.get("trace", [])), summary(results)]))


def train(arguments: Sequence[str], program: str) -> None:
    _train(*_parse(arguments, program, searching=False))


def _train(args: argparse.Namespace, given: Axes) -> None:
    request = Request.of(LEARNERS[args.model], given)
    if args.trace < 0:
        raise InputError(f"--trace takes a number of steps, not {args.trace}")
    with RunFolder(args.out, f"train-{args.model}") as folder:
        inputs, found = _read(args, given, request)
        job = request.learner, request.settings
        prepared = Prepared.of(inputs.training.data, inputs.training.schema, *job)
        if args.trace:
            steps = islice(training.reference_steps(*job, prepared), args.trace)
            found["trace"] = trace_results(steps, inputs.training.rows)
        with progress_bar("training") as progress:
            model = training.train(*job, prepared, progress, curve=True)
        results = write_run(folder, args, inputs, model, found, None)
    _show(args, results)


def cv(arguments: Sequence[str], program: str) -> None:
    _cv(*_parse(arguments, program, searching=True))


def _cv(args: argparse.Namespace, given: Axes) -> None:
    requests = [Request.of(LEARNERS[name], given) for name in (LEARNERS if args.model == "all" else [args.model])]
    checked_budget(args.time_budget)
    with team.join() as ranks, notes.silenced(not ranks.leads):
        with RunFolder(args.out, f"cv-{args.model}") if ranks.leads else nullcontext() as folder:
            inputs, found = _read(args, given, requests[0])
            data, schema = inputs.training.data, inputs.training.schema
            metric = Metric.named(args.metric, data.classes, args.positive)
            threshold = checked_threshold(args.threshold, metric)
            folds = make_folds(args.folds, data, requests[0].settings.random_state, inputs.training.groups)
            task = Task(data, schema, [folds], metric, threshold, ranks)
            result = _searched(args, requests, task)
            if folder is None or result.model is None:
                return
            advise(result.best, flags.typed)
            found |= search_results(result.best) | _next_steps(args, given, result.best)
            if args.model == "all":
                found["comparison"] = comparison(result)
            write_search(folder, result, inputs.training)
            results = write_run(folder, args, inputs, result.model, found, metric)
        _show(args, results)
        sys.stdout.flush()


def _searched(args: argparse.Namespace, requests: Sequence[Request], task: Task) -> Race:
    deadline, leads = None, task.team.leads
    if args.time_budget:
        writing = _SECONDS_TO_WRITE * (1 + 5 * args.plot + len(task.data) / 2e5)
        deadline = (main.process_start or args.started) + args.time_budget - writing
    with progress_bar("searching", leads) as progress:
        if args.model == "all" or args.time_budget:
            return race(requests, task, deadline, progress, curve=True)
        best = search(requests, task, share_of(progress, 0.9))
        model = best.refit(share_of(progress, 0.1), curve=True) if leads else None
    return Race([Entry(requests[0], best)], best, model)


def _next_steps(args: argparse.Namespace, given: Axes, best: Search) -> Results:
    """The command that trains the winner again, and the flags for a finer grid around it."""
    portable = best.winner.settings.portable()
    own = {name: values for name, values in given.items() if name in portable}
    winner = own | {name: [value] for name, value in best.winner.params.items()}
    words = ["python", "train.py", *input_words(args), *["--model", best.learner.name] * (best.learner.name != "svm")]
    model = f"--model {best.learner.name} " * (args.model == "all")
    return {
        "command": f"{shlex.join(words)} {flags.typed(winner)}".strip(),
        "finer": model + flags.typed(finer_grid(best)),
    }


def repeat(arguments: Sequence[str], program: str) -> None:
    parser = Parser(program, "Run again what a run folder records, into a new one, and say if its data has changed.")
    parser.add_argument("run", metavar="RUN", help="a run folder of train or cv")
    parser.add_argument("--out", metavar="DIR", help="the new run folder (default: a new one under runs/)")
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    own = parser.read(arguments)
    with runs.stored(own.run, runs.SETTINGS) as record:
        earlier_program, *words = map(str, record["command"])
        data = record["data"]
        version = record["versions"]["torch_hw"]
        paths = {part: data[part].get("path", "") for part in ("train", "test") if part in data}
    searching = "cv" in earlier_program
    args, given = _parse(words, earlier_program, searching)
    args.out, args.json, args.earlier = own.out, own.json, data
    vars(args).update({part: path for part, path in paths.items() if os.path.isfile(path)})
    if version != __version__:
        notes.note(f"that run was made by version {version}, whose defaults may differ; see the changelog")
    (_cv if searching else _train)(args, given)
