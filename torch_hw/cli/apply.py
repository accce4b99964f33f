"""The commands that apply a stored model to a file: `predict` and `transform`."""

import argparse
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from torch_hw.cli.console import COLUMNS, Parser, new_file
from torch_hw.data.formats.libsvm import save_libsvm
from torch_hw.data.labels import decide
from torch_hw.data.matrix import Matrix
from torch_hw.data.options import TableOptions
from torch_hw.data.reading import Batch, read_like
from torch_hw.data.source import Source
from torch_hw.data.table import name_finder
from torch_hw.data.tables import column_named, labelled_rows
from torch_hw.learners.model import Model
from torch_hw.learners.options import Settings, check_value, options_of
from torch_hw.modules.votes import TreeVotes
from torch_hw.report.text import csv_cells, csv_text
from torch_hw.runtime import threads
from torch_hw.runtime.arrays import host
from torch_hw.runtime.devices import named_device
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import printable
from torch_hw.store import runs
from torch_hw.store.model_file import read_model

_SCORES_A_WRITE = 1 << 18


def rows_parser(program: str, description: str) -> Parser:
    parser = Parser(program, description)
    parser.add_argument("run", metavar="RUN", help="a run folder, or its model file")
    parser.add_argument("file", metavar="FILE", help="rows in the training file's format, or - for stdin")
    parser.add_argument("--encoding", metavar="NAME", help="of FILE (default: UTF-8)")
    parser.add_argument("--no-header", dest="header", action="store_false", help="the table's first row is data")
    parser.add_argument("--device", default="auto", help="auto (the CPU), cpu, cuda, cuda:N or mps")
    purpose = options_of(Settings)["memory_budget"].metadata["help"]
    parser.add_argument("--memory-budget", default="auto", metavar="SIZE", help=purpose)
    return parser


def stored_model(args: argparse.Namespace) -> Model:
    model = read_model(runs.model_path(args.run), named_device(args.device))
    model.settings.memory_budget = check_value(Settings, "memory_budget", args.memory_budget)
    return model


def read_rows(args: argparse.Namespace, model: Model, whole: bool = True, keep: Sequence[str] = ()) -> Iterator[Batch]:
    options = TableOptions(keep=keep, header=args.header)
    return read_like(Source(args.file, args.encoding), model.schema, model.width, model.settings.dtype, options, whole)


def predict(arguments: Sequence[str], program: str) -> None:
    parser = rows_parser(program, "Print a label for each row of FILE, spelled as in the training file.")
    parser.add_argument("--scores", action="store_true", help="print CSV, with the scores beside each label")
    parser.add_argument(
        "--proba", "--probabilities", action="store_true", help="print CSV, with each class's probability"
    )
    parser.add_argument("--keep", **COLUMNS, help="print CSV, with these columns first")
    args = parser.read(arguments)
    model, done, gaps = stored_model(args), 0, 0
    names = model.label_names
    header = [*args.keep, "label"]
    header += (["score"] if len(names) == 2 else [f"score_{name}" for name in names]) * args.scores
    header += [f"p_{name}" for name in names] * args.proba
    for rows in read_rows(args, model, whole=False, keep=args.keep):
        # A row of bare delimiters gets an empty line, once a data row follows it.
        before = np.zeros(0, int) if rows.table is None else np.searchsorted(rows.table.places, rows.table.empty_rows)
        skipped = np.bincount(before, minlength=len(rows.X) + 1)
        skipped[0], gaps = skipped[0] + gaps, skipped[-1] + gaps * (not len(rows.X))
        for span, lines in _lines(args, model, rows, done):
            for at in np.flatnonzero(skipped[span]):
                lines[at] = "\n" * skipped[span][at] + lines[at]
            _write(csv_text([header]) * (len(header) > 1 and not done + span.start) + "\n".join(lines) + "\n")
        done += len(rows.X)
    if not done:
        raise InputError(f"{args.file}: the table has a header but no rows")


def _write(text: str) -> None:
    sys.stdout.write("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)


def _lines(args: argparse.Namespace, model: Model, rows: Batch, done: int) -> Iterator[tuple[slice, list[str]]]:
    is_csv, table = args.keep or args.scores or args.proba, rows.table
    names = csv_cells(model.label_names) if is_csv else np.array(model.label_names, object)
    cells = [table.cells(column_named(table, name, "--keep")) for name in args.keep] if table is not None else []
    kept = [(csv_cells(column.texts), column.codes) for column in cells]
    for span in threads.spans(len(rows.X), _SCORES_A_WRITE // len(names)):
        scores = model.host_scores(rows.X.take(span))
        for row in np.flatnonzero(~np.isfinite(scores).all(1))[:1]:
            number = done + span.start + row + 1
            raise InputError(f"{args.file}: row {number} has values too large for {model.settings.dtype}")
        texts = [*(texts[codes[span]] for texts, codes in kept), names[decide(scores)]]
        numbers = list(scores.T) if args.scores else []
        numbers += list(np.exp(model.log_probabilities(scores)).T) if args.proba else []
        digits = "%.9g" if model.settings.dtype == "float32" else "%.17g"
        layout = ",".join(["%s"] * len(texts) + [digits] * len(numbers))
        columns = [column.tolist() for column in texts + numbers]
        yield span, [layout % row for row in zip(*columns)] if is_csv else columns[0]


def transform(arguments: Sequence[str], program: str) -> None:
    parser = rows_parser(program, "Write the votes of an ensemble's trees on FILE as a libSVM file.")
    parser.add_argument("out", metavar="OUT", help="the new libSVM file")
    args = parser.read(arguments)
    model, out = stored_model(args), new_file(args.out)
    if not isinstance(model.module, TreeVotes):
        raise InputError(f"only --model ensemble has trees, and this run is the {model.learner.title}")
    (rows,) = read_rows(args, model)
    labels = rows.labels
    if rows.table is not None and (name := name_finder(rows.table.names)(model.schema.label_column or "")):
        labelled, found = labelled_rows(rows.table, name, known=model.label_names)
        labels = found if len(labelled) == len(rows.X) else None
    votes = Matrix.dense(host(model.module.transform(rows.X, model.backend)))
    save_libsvm(out, votes, None if labels is None else labels.values)
