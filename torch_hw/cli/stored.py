"""The commands that need only run folders: `export`, `report` and `runs`."""

from collections.abc import Sequence
from pathlib import Path

from torch_hw.cli.console import Parser, new_file
from torch_hw.report.results import Results
from torch_hw.report.summary import summary
from torch_hw.report.text import aligned, score_text, settings_text, short_name
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.notes import note, printable
from torch_hw.search.metrics import Metric
from torch_hw.store import runs as store
from torch_hw.store.liblinear import export_liblinear
from torch_hw.store.model_file import read_model
from torch_hw.store.onnx_file import export_onnx


def _parser(program: str, description: str) -> Parser:
    parser = Parser(program, description)
    parser.add_argument("run", metavar="RUN", help="a run folder, or its model file")
    return parser


def export(arguments: Sequence[str], program: str) -> None:
    parser = _parser(program, "Write a model as ONNX, or a linear SVM as a LIBLINEAR model that takes the raw file.")
    parser.add_argument("out", metavar="OUT", help="the new file: ONNX if its name ends in .onnx")
    args = parser.read(arguments)
    write = export_onnx if args.out.lower().endswith(".onnx") else export_liblinear
    write(read_model(store.model_path(args.run)), new_file(args.out))


def report(arguments: Sequence[str], program: str) -> None:
    parser = _parser(program, "Print a run's summary, and draw its plots.")
    parser.add_argument("--out", metavar="DIR", help="the folder for the plots (default: the run's own)")
    args = parser.read(arguments)
    from torch_hw.report.plots import save_run_plots  # matplotlib loads only when asked for

    run, drawn = store.folder_of(args.run), []
    folder = Path(args.out or run)

    def file(name: str) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        drawn.append(str(folder / name))
        return folder / name

    with store.stored(run, store.METRICS) as results:
        text = summary(results | {"run": str(run)})
        save_run_plots(results, file)
    print(f"{text}\nplots: {printable(' '.join(drawn)) or 'this run has nothing to draw'}")


def _line(run: Path) -> Results:
    with store.stored(run, store.METRICS) as results, store.stored(run, store.SETTINGS) as record:
        train = record["data"]["train"]
        line = {"run": str(run), "data": str(train["file"]), "sha256": str(train["sha256"])}
        line |= {"model": str(results["model"]), "metric": str(results.get("metric", "accuracy"))}
        numbers = {
            name: None if results.get(name) is None else float(results[name])
            for name in ("cv_score", "cv_std", "test_accuracy", "seconds")
        }
        return line | numbers | {"params": {name: results["params"][name] for name in results["shown_params"]}}


def _place(line: Results) -> tuple[str, str, str, bool, float]:
    loss = -Metric(line["metric"], 2).sign * (line["cv_score"] or 0)
    return line["data"], line["sha256"], line["metric"], line["cv_score"] is None, loss


def runs(arguments: Sequence[str], program: str) -> None:
    parser = Parser(program, "List runs. Those on the same data and metric stand together, the best first.")
    parser.add_argument(
        "folders", nargs="*", default=["runs"], metavar="DIR", help="run folders, or folders of them (default: runs)"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    args, lines = parser.read(arguments), []
    for folder in map(Path, args.folders):
        for run in [folder] if (folder / store.METRICS).exists() else sorted(folder.iterdir()):
            try:
                lines += [_line(run)] if (run / store.METRICS).exists() else []
            except (InputError, OSError) as error:
                note(f"left out: {error}")
    lines.sort(key=_place)
    if args.json or not lines:
        print(store.to_json(lines) if args.json else f"no runs in {printable(', '.join(args.folders))}")
        return
    table = [["run", "data", "model", "metric", "CV", "sd", "test accuracy", "settings"]]
    for line in lines:
        metric = line["metric"]
        scores = score_text(line["cv_score"], metric), score_text(line["cv_std"], metric, "")
        data = f"{short_name(Path(line['data']).name)} {line['sha256'][:6]}"
        cells = [line["run"], data, line["model"], metric, *scores, score_text(line["test_accuracy"])]
        table.append(list(map(printable, [*cells, settings_text(line["params"])])))
    print("\n".join(aligned(table, (0, 1, 2, 3, 7))))
