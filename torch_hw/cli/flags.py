"""The flags of `train` and `cv`. Those of the learners are made from their settings."""

import argparse
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from torch_hw.cli.console import COLUMNS, Parser
from torch_hw.data.options import FORMATS, ORDERS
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


def _words(name: str, values: list[Any]) -> list[str]:
    flag = flag_of(name)
    if name == "average":
        return [flag, "true", "false"] if len(values) > 1 else [flag if values == [True] else "--no-average"]
    if _is_switch(name):
        return [flag] * (values == [False])
    if isinstance(values[0], dict):
        return [flag, *(f"{label}={weight:g}" for label, weight in values[0].items())]
    needless = "" if name == "max_features" else ".0"  # there, 1.0 is a share and 1 a count
    return [flag, *(str(value).removesuffix(needless) if isinstance(value, float) else str(value) for value in values)]


def typed(given: Axes) -> str:
    """Settings as the flags that give them."""
    return shlex.join(word for name, values in given.items() for word in _words(name, values))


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
    kinds = "a table, or a libSVM, array or badges file"
    add("train", nargs="?", metavar="TRAIN", help=f"{kinds} (default: built-in badges)")
    add("--test", metavar="FILE", help="labelled rows to report on; they never influence a choice")
    models, remark = ([*LEARNERS, "all"], "; all keeps the best") if searching else (list(LEARNERS), "")
    add("--model", choices=models, default="svm", help=f"the learner (default: svm){remark}")
    add("--out", metavar="DIR", help="the run folder, new or empty (default: a new one under runs/)")
    add("--json", action="store_true", help="print the results as one JSON object")
    add("--plot", action="store_true", help="draw the run's plots into its folder")
    if searching:
        _add_search(parser)
    else:
        add("--trace", type=int, default=0, metavar="N", help="print the first N steps of the reference run")
    _add_input(parser)
    _add_settings(parser, searching)
    return parser


def _add_search(parser: Parser) -> None:
    add = parser.add_argument_group("search").add_argument
    folds = "stratified folds, or leave-one-out (default: %(default)s)"
    add("--folds", type=literal, default=DEFAULT_FOLDS, metavar="K|loo", help=folds)
    add("--metric", choices=METRICS, default=DEFAULT_METRIC, metavar="NAME", help="%(choices)s (default: %(default)s)")
    add("--positive", metavar="LABEL", help="the class whose F1 counts, of two (default: the later label)")
    add(
        "--threshold",
        type=literal,
        metavar="auto|P|none",
        help="the probability above which the positive class is predicted "
        "(default: auto if the metric, accuracy aside, depends on it)",
    )
    add("--time-budget", type=float, metavar="SECONDS", help="finish in about this time, on samples if need be")
    add("--keep", **COLUMNS, help="ids for held_out.csv; no features")
    add("--group", metavar="COLUMN", help="keep rows with the same value here in the same fold")


def _add_input(parser: Parser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("--label", metavar="COLUMN", help="a table's label column")
    add("--sample-weight", metavar="COLUMN", help="a table's column of row weights")
    add("--ignore", **COLUMNS, help="columns that are not features")
    add("--text", **COLUMNS, help="columns of categories, even if they look like numbers or ids")
    add("--words", **COLUMNS, help="columns of free text")
    add("--no-header", dest="header", action="store_false", help="the first row is data; columns are 1, 2, 3...")
    add("--dates", choices=ORDERS, help="the order of day and month, where a column cannot settle it")
    add("--encoding", metavar="NAME", help="of the files (default: UTF-8)")
    add("--format", choices=FORMATS, help="of TRAIN (default: from its content)")


def _add_settings(parser: Parser, searching: bool) -> None:
    group_of = cache(parser.add_argument_group)
    for name, item in _OPTIONS.items():
        users = [learner.name for learner in LEARNERS.values() if name in options_of(learner.settings)]
        group = group_of("every model" if len(users) == len(LEARNERS) else "--model " + ", ".join(users))
        add, flag = partial(group.add_argument, dest=name, default=argparse.SUPPRESS), flag_of(name)
        if name == "average":
            add("--no-average", action="store_false", help="the last")
            add(flag, nargs="*", metavar="true|false|auto", help="predict with the mean of the weights (default: auto)")
        elif _is_switch(name):
            add(flag, action="store_false", help=item.metadata["help"])
        else:
            several = name == "class_weight" or (searching and item.metadata["tunable"] and name != "random_state")
            text = f"{item.metadata['help']} (default: {str(item.default).lower()})"
            add(flag, nargs="+" if several else 1, metavar=flag.rpartition("-")[2].upper(), help=text)


def parse(arguments: Sequence[str], program: str, searching: bool) -> tuple[argparse.Namespace, Axes]:
    """The command's own flags, and the values given for each of the learners' settings."""
    args = _parser(program, searching).read(arguments)
    for name, texts in vars(args).items():
        # A flag that takes several values would swallow a TRAIN that follows it.
        has_spare = isinstance(texts, list) and len(texts) > (name != "average")
        if args.train is None and has_spare and os.path.isfile(texts[-1]):
            args.train = texts.pop()
    given = {}
    for name in (name for name in _OPTIONS if name in args):
        if args.model != "all" and name not in options_of(LEARNERS[args.model].settings):
            raise InputError(f"{flag_of(name)} does not apply to --model {args.model}")
        given[name] = _values(name, getattr(args, name))
        if len(given[name]) > 1 and not searching:
            raise InputError(f"{flag_of(name)} takes one value here; cv.py searches several")
    return args, given


def _values(name: str, texts: list[str] | bool) -> list[Any]:
    if isinstance(texts, bool):
        return [texts]
    if name == "class_weight":
        return [_class_weight(texts)]
    return list(dict.fromkeys(_TRUTHS.get(text.lower(), literal(text)) for text in texts)) or [True]


def _class_weight(texts: list[str]) -> Any:
    if texts in (["balanced"], ["none"]):
        return None if texts == ["none"] else "balanced"
    if len(texts) == 1 and all("=" in part for part in texts[0].split(",")):
        texts = texts[0].split(",")
    if not all(text.rpartition("=")[0] for text in texts):
        raise InputError(f"--class-weight takes balanced, or LABEL=WEIGHT pairs, not {' '.join(texts)!r}")
    return {label: literal(weight) for label, _, weight in (text.rpartition("=") for text in texts)}
