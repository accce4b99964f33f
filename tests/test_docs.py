import doctest
import os
import re
import subprocess
import sys
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from samples import ROOT

import torch_hw
from torch_hw import NaiveBayes, analyse_threshold
from torch_hw.cli.flags import flag_of
from torch_hw.learners import LEARNERS
from torch_hw.learners.options import options_of

PAGES = {file: file.read_text("utf-8") for file in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLE = re.compile(r"```(pycon|console)\n(.*?)```", re.DOTALL)
NUMBER = re.compile(r"\d+\.?\d*(?:e-?\d+)?")


def page(name):
    return PAGES[ROOT / "docs" / name]


def assert_alike(printed, shown):
    """Numbers may move a little with the processor's rounding."""
    assert NUMBER.sub(" ", printed).split() == NUMBER.sub(" ", shown).split()
    found, expected = ([float(number) for number in NUMBER.findall(text)] for text in (printed, shown))
    assert found == pytest.approx(expected, rel=0.02)


def test_a_stale_figure_is_noticed():
    assert_alike("CV accuracy: 84.1% at 1e-5", "CV accuracy: 84.2% at 1e-05")
    with pytest.raises(AssertionError):
        assert_alike("CV accuracy: 84.1%", "CV accuracy: 80.1%")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("file", [file for file in PAGES if EXAMPLE.search(PAGES[file])], ids=lambda file: file.name)
def test_examples_run_as_shown(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, block in EXAMPLE.findall(PAGES[file]):
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, file.name, None, 0)
            assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
            names = test.globs
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            command = command.replace("torch-hw", '"$PYTHON" -m torch_hw')
            environment = os.environ | {"PYTHON": sys.executable}
            done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True, check=True)
            assert done.stdout
            if shown:
                assert_alike(done.stdout, shown)


def test_links_lead_somewhere():
    for file, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            linked = (file.parent / target if target else file).read_text("utf-8")
            headings = [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", linked)
            ]
            assert not anchor or anchor in headings, (file, anchor)


def test_the_reference_has_every_setting_and_export():
    for learner in LEARNERS.values():
        for name, item in options_of(learner.settings).items():
            assert f"| `{flag_of(name)}` | `{name}` | `{item.default!r}` |".replace("'", '"') in page("commands.md")
    assert all(f"`{name}" in page("python.md") for name in torch_hw.__all__)


def test_the_figures_in_the_theory_pages_prose():
    th = analyse_threshold(3, 7)
    ones, zeros = th.prior * 2**7, (1 - th.prior) * 2**7
    for sentence in (
        f"Σx \u2212 {th.surface} > 0",
        f"Of the {2**7} points, {zeros} have fewer than 3 bits set and {ones} have at least 3",
        f"set in {th.bit_given_0 * zeros} of the former and in {th.bit_given_1 * ones} of the latter",
        f"= {th.prior} · ({th.bit_given_1})ᵏ · ({1 - th.bit_given_1})⁷⁻ᵏ",
        f"= {1 - th.prior} · ({th.bit_given_0})ᵏ · ({1 - th.bit_given_0})⁷⁻ᵏ",
        f"pass 1 at k = {th.learned_m}",
        f"It learns TH({th.learned_m},7), and so calls the {th.wrong[2]} points with exactly 2 bits",
        f"probability {th.pair_given_0}, where independence would give ({th.bit_given_0})² = {th.bit_given_0**2}",
    ):
        assert sentence in page("theory.md")


@pytest.mark.parametrize(("m", "n"), [(3, 7), (1, 2), (2, 8), (4, 7), (8, 10), (5, 5)])
def test_any_threshold_function_against_the_whole_cube(m, n):
    cube = np.array(list(product([0, 1], repeat=n)))
    y, th = cube.sum(1) >= m, analyse_threshold(m, n)
    assert th.prior == Fraction(int(y.sum()), len(y))
    assert th.bit_given_1 == Fraction(int(cube[y, 0].sum()), int(y.sum()))
    assert th.pair_given_0 == Fraction(int(cube[~y, :2].all(1).sum()), int((~y).sum()))
    predicted = NaiveBayes("bernoulli", 0, dtype="float64").fit(cube, y).predict(cube)
    np.testing.assert_array_equal(predicted, cube.sum(1) >= th.learned_m)
    assert sum(th.wrong.values()) == (predicted != y).sum()
