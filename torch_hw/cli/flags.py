"""The flags of `train` and `cv`. Those of the learners are made from their settings."""

import argparse
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch_hw.cli.console import Parser
from torch_hw.data.options import FORMATS
from torch_hw.learners import LEARNERS
from torch_hw.learners.base import Axes
from torch_hw.learners.options import options_of
from torch_hw.runtime.errors import InputError
from torch_hw.search.metrics import DEFAULT_METRIC, METRICS
from torch_hw.search.splits import DEFAULT_FOLDS

_SPECIAL_FLAGS = {"C": "-C", "random_state": "--seed", "fit_intercept": "--no-intercept"}
_OPTIONS = {name: item for learner in LEARNERS.values() for name, item in options_of(learner.settings).items()}
_TRUTHS = {"true": True, "false": False}
_DESCRIPTIONS = {
    False: "Train one classifier, and write a run folder from which `torch-hw predict` works.",
    True: "Search a grid of settings by cross-validation, refit the best on all rows, and write a run folder. "
    "Several values of a setting make an axis of the grid; the other axes are derived from the data.",
}


def _is_switch(name: str) -> bool:
    return _OPTIONS[name].default is True and name != "average"


def typed(given: Axes) -> str:
    """Settings as the flags that give them."""
    words: list[str] = []
    for name, values in given.items():
        if name == "average":
            words += (
                ["--average" if values == [True] else "--no-average"]
                if len(values) == 1
                else ["--average", "true", "false"]
            )
        elif _is_switch(name):
            words += [flag_of(name)] * (values == [False])
        elif isinstance(values[0], dict):
            words += [flag_of(name), *(f"{label}={weight:g}" for label, weight in values[0].items())]
        else:
            words += [
                flag_of(name),
                *(
                    repr(value).removesuffix(".0" * (name != "max_features"))
                    if isinstance(value, float)
                    else str(value)
                    for value in values
                ),
            ]
    return shlex.join(words)


def flag_of(name: str) -> str:
    return _SPECIAL_FLAGS.get(name, ("--no-" if _is_switch(name) else "--") + name.replace("_", "-"))


def literal(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _parser(program: str, searching: bool) -> Parser:
    parser = Parser(program, _DESCRIPTIONS[searching])
    add = parser.add_argument
    add(
        "train",
        nargs="?",
        metavar="TRAIN",
        help="a table, or a libSVM, array or badges file (default: built-in badges)",
    )
    add("--test", metavar="FILE", help="labelled rows to report on; they never influence a choice")
    models = [*LEARNERS, "all"] if searching else list(LEARNERS)
    add(
        "--model", choices=models, default="svm", help="the learner (default: svm)" + "; all keeps the best" * searching
    )
    add("--out", metavar="DIR", help="the run folder, new or empty (default: a new one under runs/)")
    add("--json", action="store_true", help="print the results as one JSON object")
    add("--plot", action="store_true", help="draw the run's plots into its folder")
    if searching:
        add = parser.add_argument_group("search").add_argument
        add(
            "--folds",
            type=literal,
            default=DEFAULT_FOLDS,
            metavar="K|loo",
            help="stratified folds, or leave-one-out (default: %(default)s)",
        )
        add(
            "--metric",
            choices=METRICS,
            default=DEFAULT_METRIC,
            metavar="NAME",
            help="%(choices)s (default: %(default)s)",
        )
        add("--positive", metavar="LABEL", help="the class whose F1 counts, of two (default: the later label)")
        add(
            "--threshold",
            type=literal,
            metavar="auto|P|none",
            help="the probability above which the positive class is predicted "
            "(default: auto if the metric, accuracy aside, depends on it)",
        )
        add("--time-budget", type=float, metavar="SECONDS", help="finish in about this time, on samples if need be")
        add(
            "--keep", nargs="+", action="extend", default=[], metavar="COLUMN", help="ids for held_out.csv; no features"
        )
        add("--group", metavar="COLUMN", help="keep rows with the same value here in the same fold")
    else:
        add("--trace", type=int, default=0, metavar="N", help="print the first N steps of the reference run")
    add = parser.add_argument_group("input").add_argument
    add("--label", metavar="COLUMN", help="a table's label column")
    add("--sample-weight", metavar="COLUMN", help="a table's column of row weights")
    add("--ignore", nargs="+", action="extend", default=[], metavar="COLUMN", help="columns that are not features")
    add(
        "--text",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="columns of categories, even if they look like numbers or ids",
    )
    add("--words", nargs="+", action="extend", default=[], metavar="COLUMN", help="columns of free text")
    add("--no-header", dest="header", action="store_false", help="the first row is data; columns are 1, 2, 3...")
    add("--dates", choices=("dmy", "mdy"), help="the order of day and month, where a column cannot settle it")
    add("--encoding", metavar="NAME", help="of the files (default: UTF-8)")
    add("--format", choices=FORMATS, help="of TRAIN (default: from its content)")

    groups: dict[str, Any] = {}
    for name, item in _OPTIONS.items():
        users = [learner.name for learner in LEARNERS.values() if name in options_of(learner.settings)]
        title = "every model" if len(users) == len(LEARNERS) else "--model " + ", ".join(users)
        group = groups[title] = groups.get(title) or parser.add_argument_group(title)
        shape: dict[str, Any] = {"action": "store_false", "help": item.metadata["help"]}
        if name == "average":
            group.add_argument(
                "--no-average", dest=name, action="store_false", default=argparse.SUPPRESS, help="the last"
            )
            shape = {
                "nargs": "*",
                "metavar": "true|false|auto",
                "help": "predict with the mean of the weights (default: auto)",
            }
        elif not _is_switch(name):
            several = name == "class_weight" or (searching and item.metadata["tunable"] and name != "random_state")
            shape = {"nargs": "+" if several else 1, "metavar": flag_of(name).lstrip("-").split("-")[-1].upper()}
            shape["help"] = f"{item.metadata['help']} (default: {str(item.default).lower()})"
        group.add_argument(flag_of(name), dest=name, default=argparse.SUPPRESS, **shape)
    return parser


def parse(arguments: Sequence[str], program: str, searching: bool) -> tuple[argparse.Namespace, Axes]:
    """The command's own flags, and the values given for each of the learners' settings."""
    args = _parser(program, searching).read(arguments)
    for name, texts in vars(args).items():
        # A flag that takes several values would swallow a TRAIN that follows it.
        if (
            args.train is None
            and isinstance(texts, list)
            and len(texts) > (name != "average")
            and os.path.isfile(texts[-1])
        ):
            args.train = texts.pop()
    given = {}
    for name in (name for name in _OPTIONS if name in args):
        if args.model != "all" and name not in options_of(LEARNERS[args.model].settings):
            raise InputError(f"{flag_of(name)} does not apply to --model {args.model}")
        texts = getattr(args, name)
        if name == "class_weight":
            given[name] = [_class_weight(texts)]
        else:
            given[name] = (
                [False]
                if texts is False
                else list(dict.fromkeys(_TRUTHS.get(text.lower(), literal(text)) for text in texts)) or [True]
            )
            if len(given[name]) > 1 and not searching:
                raise InputError(f"{flag_of(name)} takes one value here; cv.py searches several")
    return args, given


def _class_weight(texts: list[str]) -> Any:
    if texts in (["balanced"], ["none"]):
        return None if texts == ["none"] else "balanced"
    if len(texts) == 1 and all("=" in part for part in texts[0].split(",")):
        texts = texts[0].split(",")
    if not all(text.rpartition("=")[0] for text in texts):
        raise InputError(f"--class-weight takes balanced, or LABEL=WEIGHT pairs, not {' '.join(texts)!r}")
    return {label: literal(weight) for label, _, weight in (text.rpartition("=") for text in texts)}
