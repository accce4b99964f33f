"""The `study` command."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from torch_hw.cli.console import Parser
from torch_hw.cli.flags import typed
from torch_hw.data.formats.badges import built_in
from torch_hw.data.reading import read_labelled, read_training
from torch_hw.data.source import Source
from torch_hw.learners.base import Axes
from torch_hw.learners.options import Settings, check_value
from torch_hw.report import study_text
from torch_hw.report.study import SEEDS, Study, run_study
from torch_hw.report.text import aligned
from torch_hw.runtime import files
from torch_hw.runtime.errors import InputError
from torch_hw.store.runs import RunFolder, to_json

_LAYOUTS = ("badges-{}-features.txt", "badges-{}.txt")
_PARTS = ("train", "test")
_DTYPE = "float64"


def _sources(folder: str | None) -> list[Source]:
    if folder is None:
        return [built_in(part) for part in _PARTS]
    for layout in _LAYOUTS:
        paths = [Path(folder) / layout.format(part) for part in _PARTS]
        if all(path.is_file() for path in paths):
            return [Source(path, hashed=True) for path in paths]
    wanted = ", or ".join(" and ".join(layout.format(part) for part in _PARTS) for layout in _LAYOUTS)
    raise InputError(f"{folder}: expected {wanted}")


def _draw(result: Study, folder: RunFolder) -> None:
    from torch_hw.report import plots  # matplotlib loads only when asked for

    for name, results in study_text.grid_plots(result).items():
        plots.save(plots.heat_map, folder.file(name), results)
    curves = {name: results["curve"] for name, results in study_text.svm_runs(result).items()}
    plots.save(plots.curves, folder.file(study_text.OBJECTIVE_PLOT), curves, "objective")


def study(arguments: Sequence[str], program: str) -> None:
    parser = Parser(program, "Run the whole badges study, and write report.md with its plots.")
    parser.add_argument(
        "folder",
        nargs="?",
        metavar="DIR",
        help="holds badges-train[-features].txt and badges-test[-features].txt (default: built-in badges)",
    )
    parser.add_argument(
        "--out", metavar="DIR", help="the report's folder, new or empty (default: a new one under runs/)"
    )
    parser.add_argument("--seed", type=int, default=Settings.random_state, help="(default: %(default)s)")
    parser.add_argument("--seeds", type=int, default=SEEDS, metavar="N", help="for the spread (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    parser.add_argument("--no-plot", dest="plot", action="store_false", help="leave out the pictures")
    args = parser.read(arguments)
    seed = check_value(Settings, "random_state", args.seed)
    if not 1 <= (seeds := args.seeds) <= 1000:
        raise InputError(f"--seeds must be from 1 to 1,000, not {seeds}")
    with RunFolder(args.out, "study") as folder:
        train, test = _sources(args.folder)
        training = read_training(train, _DTYPE)

        def command(learner: str, given: Axes) -> str:
            inputs = [] if args.folder is None else [train.name, "--test", test.name]
            return f"{shlex.join(['python', 'cv.py', *inputs, '--model', learner])} {typed(given)}"

        tested = read_labelled(test, training.schema, training.data.X.width, _DTYPE)
        result = run_study(training, tested, seed, _DTYPE, seeds, command)
        if args.plot:
            _draw(result, folder)
        record = {"run": str(folder.path), "sha256": {"train": train.digest, "test": test.digest}} | asdict(result)
        folder.write_json("study.json", record)
        names = f"`{Path(train.name).name}` and `{Path(test.name).name}`"
        origin = "generated from made-up names" if args.folder is None else names
        files.write(folder.file("report.md"), study_text.study_report(result, origin, args.plot))
    table = aligned(study_text.comparison_table(result))
    print(to_json(record) if args.json else "\n".join([*table, f"report: {folder.path / 'report.md'}"]))
