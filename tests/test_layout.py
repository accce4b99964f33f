import re

from samples import ROOT

LAYERS = [
    "runtime",
    "data",
    "features",
    "trees",
    "backends",
    "modules",
    "learners",
    "search",
    "store",
    "report",
    "estimators",
    "cli",
]
SOURCES = {
    file.relative_to(ROOT / "torch_hw"): file.read_text("utf-8") for file in (ROOT / "torch_hw").glob("*/**/*.py")
}


def test_imports_run_one_way():
    assert {file.parts[0] for file in SOURCES} == set(LAYERS)
    for file, text in SOURCES.items():
        used = set(re.findall(r"(?:from|import) torch_hw\.(\w+)", text))
        assert used <= set(LAYERS[: LAYERS.index(file.parts[0]) + 1]), file


def test_updates_are_written_by_hand():
    for file, text in SOURCES.items():
        assert not re.search(r"torch\.optim|autograd|\.backward\(", text), file
        assert file.parts[0] == "estimators" or "sklearn" not in text, file
