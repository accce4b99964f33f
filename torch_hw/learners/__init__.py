"""The learners, behind the interface of `learners.base`."""

from typing import Any

from torch_hw.learners.base import Learner
from torch_hw.learners.bayes import Bayes
from torch_hw.learners.ensemble import Ensemble
from torch_hw.learners.kernel_svm import KernelSvm
from torch_hw.learners.perceptron import Perceptron
from torch_hw.learners.svm import Svm

_REGISTERED: list[Learner[Any]] = [Svm(), KernelSvm(), Perceptron(), Bayes(), Ensemble()]
LEARNERS = {learner.name: learner for learner in _REGISTERED}
