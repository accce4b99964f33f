"""The badges study as a Markdown report. Every number and every verdict in it comes from the run."""

from collections.abc import Iterator
from math import sqrt
from statistics import mean, pstdev

from torch_hw.report.panels import panels
from torch_hw.report.results import Results
from torch_hw.report.study import FOLDS, REFIT_EPOCHS, SEARCH_EPOCHS, Study
from torch_hw.report.summary import grid_table
from torch_hw.report.text import markdown_table, score_text, settings_text
from torch_hw.report.threshold_function import analyse_threshold

_Z_95 = 1.959964
OBJECTIVE_PLOT = "objective.png"


def grid_plots(study: Study) -> dict[str, Results]:
    """The results behind each heat map, by file name."""
    deep = {
        f"grid-depth-{depth}.png": r | {"title": f"SVM over trees of depth {depth}"}
        for depth, r in study.ensembles.items()
    }
    return {"grid-svm.png": study.svm} | deep


def svm_runs(study: Study) -> dict[str, Results]:
    return {"Linear SVM": study.svm} | {f"SVM over trees of depth {depth}": r for depth, r in study.ensembles.items()}


def _all_runs(study: Study) -> dict[str, Results]:
    perceptrons = {f"Kernel perceptron, {name}": results for name, results in study.perceptrons.items()}
    return svm_runs(study) | perceptrons | {"Naive Bayes": study.bayes}


def wilson_interval(accuracy: float, rows: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    pull = _Z_95**2 / rows
    centre, half = accuracy + pull / 2, _Z_95 * sqrt(accuracy * (1 - accuracy) / rows + pull / (4 * rows))
    return (centre - half) / (1 + pull), (centre + half) / (1 + pull)


def _best(results: Results) -> str:
    params = results["grid"][results["best_index"]]["params"]
    return settings_text({name: value for name, value in params.items() if name not in ("max_depth", "average")})


def _table(results: Results) -> str:
    rows = [[cell.strip() for cell in row] for row in grid_table(results, panels(results["grid"])[0])]
    table = markdown_table([[f"**{cell[:-1]}**" if cell.endswith("*") else cell for cell in row] for row in rows])
    return f"{table}\n\n    {results['search_command']}"


def _search_and_refit(results: Results, plot: str) -> Iterator[str]:
    yield _table(results)
    yield (
        f"The best pair is {_best(results)}, with a CV accuracy of {score_text(results['cv_score'])} "
        f"(standard deviation {score_text(results['cv_std'], unit='')} over folds). Refitted on all training rows for "
        f"{REFIT_EPOCHS} epochs, it has a test accuracy of **{score_text(results['test_accuracy'])}**."
    )
    yield f"![Heat map of the table above]({plot})"


def comparison_table(study: Study) -> list[list[str]]:
    def row(name: str, cv_score: float, accuracy: float, by_seed: list[float]) -> list[str]:
        low, high = wilson_interval(accuracy, study.svm["test_rows"])
        interval = f"{100 * low:.1f} to {100 * high:.1f}%"
        seeds = f"{100 * mean(by_seed):.1f}%, sd {100 * pstdev(by_seed):.1f}"
        return [name, score_text(cv_score), score_text(accuracy), interval, seeds]

    seeds, baseline = len(study.svm["test_accuracy_by_seed"]), study.majority_test_accuracy
    table = [["Classifier", "CV accuracy", "Test accuracy", "95% interval", f"Over {seeds} seeds"]]
    table.append(row("Majority class", study.svm["majority_accuracy"], baseline, [baseline]))
    for name, results in _all_runs(study).items():
        table.append(row(name, results["cv_score"], results["test_accuracy"], results["test_accuracy_by_seed"]))
    return table


def _trees_table(study: Study) -> str:
    table = [["Depth", "Single trees: mean accuracy", "Variance (of the fraction)", "Majority vote", "SVM"]]
    for depth, results in study.ensembles.items():
        single, vote, svm = (
            score_text(results[key]) for key in ("tree_accuracy_mean", "vote_accuracy", "test_accuracy")
        )
        table.append([str(depth), single, f"{results['tree_accuracy_variance']:.5f}", vote, svm])
    return markdown_table(table)


def _verdict(study: Study) -> str:
    runs, rows = _all_runs(study), study.svm["test_rows"]
    chosen = max(runs, key=lambda name: runs[name]["cv_score"])
    low, high = wilson_interval(runs[chosen]["test_accuracy"], rows)
    inside = sum(low <= results["test_accuracy"] <= high for name, results in runs.items() if name != chosen)
    baseline = study.majority_test_accuracy
    place = "below" if baseline < low else "above" if baseline > high else "inside"
    return (
        f"By cross-validation, which is the only fair way to choose, the pick is **{chosen}**. Its test accuracy is "
        f"{score_text(runs[chosen]['test_accuracy'])}, and the majority class's {score_text(baseline)} lies {place} "
        f"its interval. The test accuracies of {inside} of the other {len(runs) - 1} classifiers lie inside it"
        + (", so this test set cannot rank them against it." if inside else ".")
        + f" One test row is worth {100 / rows:.2f} points."
    )


def _paragraphs(study: Study, origin: str) -> Iterator[str]:
    svm, plots = study.svm, iter(grid_plots(study))
    yield "# The badges study"
    yield (
        f"The data is {origin}: {svm['rows']} training rows and {svm['test_rows']} test rows, with {svm['features']} "
        "features that mark the first five letters of a first and a last name. Every setting is chosen by "
        f"{FOLDS}-fold stratified cross-validation (CV) on the training rows, with the same folds for all "
        f"classifiers and seed {study.seed}. The test rows play no part in any choice."
    )
    yield "## 1. The linear SVM"
    yield "There is no intercept and no scaling. From w = 0 and t = 0, each epoch visits the rows in a new order:"
    yield (
        "    r = rho0 / (1 + rho0 * t / C)\n"
        "    g = w - C * y * x  if y * w.x <= 1, else w\n"
        "    w = w - r * g\n"
        "    t = t + 1"
    )
    yield f"CV accuracy in percent, after {SEARCH_EPOCHS} epochs:"
    yield from _search_and_refit(svm, next(plots))

    trees = next(iter(study.ensembles.values()))["params"]["n_trees"]
    yield "## 2. The SVM over decision trees"
    yield (
        f"Each of {trees} trees is grown by information gain on a random half of the training rows. A row becomes "
        "the vector of their ±1 predictions, and the SVM above is trained on those vectors. The trees are grown "
        "again in every fold, so that none has seen the rows on which it is scored. On the test rows:"
    )
    yield _trees_table(study)
    for depth, results in study.ensembles.items():
        yield f"### Depth {depth}"
        yield from _search_and_refit(results, next(plots))

    yield "## 3. The kernel perceptron and naive Bayes"
    yield (
        f"The perceptron has an RBF kernel and {SEARCH_EPOCHS} epochs. It predicts with its last mistake counts, "
        "or with their average over all steps."
    )
    for name, results in study.perceptrons.items():
        yield f"CV accuracy with the {name} counts:"
        yield _table(results)
        yield f"At {_best(results)}, the test accuracy is **{score_text(results['test_accuracy'])}**."
    yield "Naive Bayes, by its smoothing:"
    yield _table(study.bayes)
    yield f"At {_best(study.bayes)}, the test accuracy is **{score_text(study.bayes['test_accuracy'])}**."
    yield "### Naive Bayes on a threshold function"
    yield "TH(3,7) is 1 when at least 3 of 7 bits are 1. Trained without smoothing on every point of the cube:"
    yield "\n".join(f"    {line}" for line in str(analyse_threshold(3, 7)).splitlines())
    yield "Naive Bayes takes the bits for independent given the label. They are not: the label bounds their sum."

    yield "## 4. Comparison"
    yield markdown_table(comparison_table(study))
    yield (
        "The intervals are Wilson score intervals for the test accuracy. Each CV accuracy is the best of a grid, "
        "and so is a little optimistic. The last column repeats the whole study with further seeds. " + _verdict(study)
    )
    yield (
        "The SVMs' objective, ½ w·w + C · mean hinge loss, after each epoch of the refit:\n\n"
        f"![The objective after each epoch]({OBJECTIVE_PLOT})"
    )


def study_report(study: Study, origin: str, pictures: bool) -> str:
    return "\n\n".join(text for text in _paragraphs(study, origin) if pictures or "![" not in text) + "\n"
