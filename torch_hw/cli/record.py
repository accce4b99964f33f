"""What a run writes about itself."""

import argparse
import platform
import time

import numba
import numpy as np
import scipy
import torch

from torch_hw import __version__
from torch_hw.cli.inputs import Inputs
from torch_hw.data.reading import Training
from torch_hw.learners.model import Model
from torch_hw.report.held_out import held_out_csv, scores_csv
from torch_hw.report.results import Results, held_back_results, model_results
from torch_hw.runtime import files
from torch_hw.search.metrics import Metric
from torch_hw.search.race import Race
from torch_hw.store import runs
from torch_hw.store.model_file import save_model


def write_search(folder: runs.RunFolder, race: Race, training: Training) -> None:
    files.write(folder.file(runs.SCORES), scores_csv([entry.search for entry in race.entries if entry.search]))
    with files.atomic(folder.file(runs.HELD_OUT)) as file:
        file.writelines(text.encode() for text in held_out_csv(race.best, training.rows, training.kept))


def write_run(
    folder: runs.RunFolder,
    args: argparse.Namespace,
    inputs: Inputs,
    model: Model,
    found: Results,
    metric: Metric | None,
) -> Results:
    results = {"run": str(folder.path)} | model_results(model, inputs.training.data) | found
    if inputs.test:
        results |= held_back_results(model, *inputs.test, metric)
    results["seconds"] = round(time.perf_counter() - args.started, 3)
    versions = {"torch_hw": __version__, "python": platform.python_version()}
    versions |= {module.__name__: str(module.__version__) for module in (torch, np, numba, scipy)}
    record = {"command": args.command, "model": model.learner.name, "seed": model.settings.random_state}
    record |= {
        "settings": model.settings.as_dict(),
        "device": str(model.device),
        "data": inputs.record,
        "versions": versions,
    }
    folder.write_json(runs.SETTINGS, record)
    if args.plot:
        from torch_hw.report.plots import save_run_plots  # matplotlib loads only when asked for

        save_run_plots(results, folder.file)
    folder.write_json(runs.METRICS, results)
    save_model(model, folder.file(runs.MODEL))  # last, so that a folder with a model is a whole run
    return results
