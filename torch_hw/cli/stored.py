"""The commands that work from a stored run: `predict`, `transform`, `report` and `export`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from torch_hw.cli.console import Parser
from torch_hw.data.formats.libsvm import save_libsvm
from torch_hw.data.labels import Labels, decide
from torch_hw.data.matrix import Matrix
from torch_hw.data.reading import read_like
from torch_hw.data.source import Source
from torch_hw.learners.ensemble import Ensemble, tree_features
from torch_hw.learners.model import Model
from torch_hw.learners.options import Settings, check_value, options_of
from torch_hw.report.summary import summary
from torch_hw.report.text import csv_text
from torch_hw.runtime import threads
from torch_hw.runtime.context import CPU, host, named_device
from torch_hw.runtime.errors import InputError
from torch_hw.store import runs
from torch_hw.store.liblinear import export_liblinear
from torch_hw.store.model_file import read_model

_ROWS_A_WRITE = 1 << 16


def _parser(program: str, description: str, reads_rows: bool = False) -> Parser:
    parser = Parser(program, description)
    parser.add_argument("run", metavar="RUN", help="a run folder, or its model file")
    if reads_rows:
        parser.add_argument("file", metavar="FILE", help="rows in the training file's format, with or without labels")
        parser.add_argument("--device", default="auto", help="auto (the CPU), cpu, cuda, cuda:N or mps")
        parser.add_argument(
            "--memory-budget",
            default="auto",
            metavar="SIZE",
            help=options_of(Settings)["memory_budget"].metadata["help"],
        )
    return parser


def _model(args: argparse.Namespace) -> Model:
    model = read_model(runs.model_path(args.run), CPU if args.device == "auto" else named_device(args.device))
    model.settings.memory_budget = check_value(Settings, "memory_budget", args.memory_budget)
    return model


def _rows(model: Model, path: str) -> tuple[Matrix, Labels | None]:
    (rows,) = read_like(Source(path), model.schema, model.width, model.settings.dtype)
    return rows.X, rows.labels


def _new_file(path: str) -> str:
    if Path(path).exists():
        raise InputError(f"{path}: this file already exists; remove it or choose another name")
    return path


def predict(arguments: Sequence[str], program: str) -> None:
    parser = _parser(program, "Print a label for each row of FILE, spelled as in the training file.", reads_rows=True)
    parser.add_argument("--scores", action="store_true", help="print CSV, with the scores beside each label")
    parser.add_argument(
        "--proba", "--probabilities", action="store_true", help="print CSV, with each class's probability"
    )
    args = parser.read(arguments)
    model = _model(args)
    names = model.schema.label_names or [str(label) for label in model.classes.tolist()]
    scores = model.host_scores(_rows(model, args.file)[0])
    if not np.isfinite(scores).all():
        row = np.argmin(np.isfinite(scores).all(1)) + 1
        raise InputError(f"{args.file}: the values of row {row} are too large to score in {model.settings.dtype}")
    header, tables = ["label"], []
    if args.scores:
        header += ["score"] if scores.shape[1] == 1 else [f"score_{name}" for name in names]
        tables.append(scores)
    if args.proba:
        header += [f"p_{name}" for name in names]
        tables.append(model.probabilities(scores))
    if tables:
        sys.stdout.write(csv_text([header]))
        names = [csv_text([[name]])[:-1] for name in names]
    labels = np.array(names, object)[decide(scores)]
    layout = "%s" + (",%.9g" if model.settings.dtype == "float32" else ",%.17g") * (len(header) - 1)
    for span in threads.spans(len(labels), _ROWS_A_WRITE):
        columns = [labels[span].tolist(), *(column.tolist() for table in tables for column in table[span].T)]
        sys.stdout.write("\n".join([layout % row for row in zip(*columns)] if tables else columns[0]) + "\n")


def transform(arguments: Sequence[str], program: str) -> None:
    parser = _parser(program, "Write the votes of an ensemble's trees on FILE as a libSVM file.", reads_rows=True)
    parser.add_argument("out", metavar="OUT", help="the new libSVM file")
    args = parser.read(arguments)
    model, out = _model(args), _new_file(args.out)
    if not isinstance(model.learner, Ensemble):
        raise InputError(f"only --model ensemble has trees, and this run is the {model.learner.title}")
    X, labels = _rows(model, args.file)
    features = tree_features(model.state, model.settings, model.inputs(X), model.runtime)
    save_libsvm(out, Matrix.dense(host(features)), None if labels is None else labels.values)


def export(arguments: Sequence[str], program: str) -> None:
    parser = _parser(program, "Write a linear SVM as a LIBLINEAR model that takes the raw, unscaled file.")
    parser.add_argument("out", metavar="OUT", help="the new model file")
    args = parser.read(arguments)
    export_liblinear(read_model(runs.model_path(args.run)), _new_file(args.out))


def report(arguments: Sequence[str], program: str) -> None:
    parser = _parser(program, "Print a run's summary, and draw its heat map, training curve and confusion matrix.")
    parser.add_argument("--out", metavar="DIR", help="the folder for the plots (default: the run's own)")
    args = parser.read(arguments)
    from torch_hw.report.plots import save_run_plots  # matplotlib loads only when asked for

    run = Path(args.run).parent if Path(args.run).is_file() else Path(args.run)
    folder, drawn = Path(args.out or run), []

    def file(name: str) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        drawn.append(str(folder / name))
        return folder / name

    try:
        results = json.loads((run / runs.METRICS).read_bytes()) | {"run": str(run)}
        text = summary(results)
        save_run_plots(results, file)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{run / runs.METRICS}: these are not the results of a run ({error!r})") from None
    print(f"{text}\nplots: {' '.join(drawn) or 'this run has nothing to draw'}")
