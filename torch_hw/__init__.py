"""Classic classifiers in PyTorch, with every fold and grid point trained in one sweep."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Exports load on first use, so that the scripts never pay for scikit-learn or Polars.
_HOMES = {
    "LinearSVM": "estimators.classifiers",
    "KernelSVM": "estimators.classifiers",
    "KernelPerceptron": "estimators.classifiers",
    "NaiveBayes": "estimators.classifiers",
    "TreeEnsembleSVM": "estimators.classifiers",
    "load_model": "estimators.classifiers",
    "GridSearch": "estimators.grid_search",
    "AutoClassifier": "estimators.auto",
    "InputError": "runtime.errors",
    "load_libsvm": "data.formats.libsvm",
    "save_libsvm": "data.formats.libsvm",
    "load_badges": "data.formats.badges",
    "analyse_threshold": "report.threshold_function",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
