"""The winner among candidates whose held-out scores arrive a chunk at a time."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from torch_hw.runtime.arrays import Floats
from torch_hw.search.metrics import OF_LABELS
from torch_hw.search.task import Task

TIE_DIGITS = 12  # means that agree this far are tied
NEAR_ROWS, _MOST_NEAR = 2, 0.02  # a lead of so few rows says little
_RANKING_DIGITS = 4


@dataclass
class _Contender:
    merit: float
    scores: Floats
    ranking: float | None = None


class Contest[Name: Hashable]:
    """Near-ties go to the better ranking of the held-out rows, then to the better mean, then to the simpler model."""

    def __init__(self, task: Task, complexity: Callable[[Name], tuple[float, ...]]) -> None:
        self.task, self.complexity = task, complexity
        self.reach = min(_MOST_NEAR, (NEAR_ROWS + 0.2) / len(task.rows)) if task.metric.name in OF_LABELS else 0
        self.contenders: dict[Name, _Contender] = {}

    def enter(self, names: Sequence[Name], means: Floats, scores: Floats) -> None:
        """Only the [slots, outputs] scores of those that could still win are kept."""
        merits = np.nan_to_num(self.task.metric.sign * means.round(TIE_DIGITS), nan=-np.inf)
        least = max([float(merits.max()), *(contender.merit for contender in self.contenders.values())]) - self.reach
        near = {name: contender for name, contender in self.contenders.items() if contender.merit >= least}
        entrants = np.flatnonzero((merits >= least) & (merits > -np.inf)).tolist()
        near |= {names[at]: _Contender(merits[at], scores[:, at]) for at in entrants}
        if len(near) > 1 and (unranked := [contender for contender in near.values() if contender.ranking is None]):
            for contender, ranking in zip(unranked, self.task.ranking([contender.scores for contender in unranked])):
                contender.ranking = round(ranking, _RANKING_DIGITS)
        self.contenders, best_merit = {}, -np.inf
        places = {name: (-(own.ranking or 0), -own.merit, self.complexity(name)) for name, own in near.items()}
        for name in sorted(near, key=places.__getitem__):
            if near[name].merit > best_merit:  # else one before it wins wherever it could
                self.contenders[name], best_merit = near[name], near[name].merit
                near[name].scores = np.ascontiguousarray(near[name].scores)

    @property
    def winner(self) -> tuple[Name, Floats] | None:
        return next(((name, contender.scores) for name, contender in self.contenders.items()), None)
