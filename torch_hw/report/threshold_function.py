"""What naive Bayes learns of a threshold function, in exact fractions."""

from dataclasses import dataclass
from fractions import Fraction
from math import comb

import numpy as np

from torch_hw.data.dataset import Dataset
from torch_hw.data.matrix import Matrix
from torch_hw.data.schema import Schema
from torch_hw.learners import LEARNERS
from torch_hw.learners.prepared import Prepared
from torch_hw.learners.training import train
from torch_hw.runtime.errors import InputError

_MOST_BITS = 40  # counts stay exact in float64


@dataclass(frozen=True)
class ThresholdAnalysis:
    """Naive Bayes, unsmoothed, on the uniform cube labelled by TH(m, n): 1 when at least m of n bits are 1."""

    m: int
    n: int
    prior: Fraction  # P(y=1)
    bit_given_1: Fraction  # P(x_i=1 | y=1)
    bit_given_0: Fraction

    @property
    def surface(self) -> float:
        """The function is 1 where the sum of the bits is above this."""
        return self.m - 0.5

    def joint(self, ones: int, y: int) -> Fraction:
        """What naive Bayes takes for P(x, y), at a point with `ones` bits set."""
        prior, bit = (self.prior, self.bit_given_1) if y else (1 - self.prior, self.bit_given_0)
        return prior * bit**ones * (1 - bit) ** (self.n - ones)

    @property
    def learned_m(self) -> int:
        """Naive Bayes computes TH(learned_m, n)."""
        return sum(self.joint(ones, 1) <= self.joint(ones, 0) for ones in range(self.n + 1))

    @property
    def wrong(self) -> dict[int, int]:
        """The number of points that it gets wrong, by the number of bits set."""
        return {ones: comb(self.n, ones) for ones in range(*sorted((self.m, self.learned_m)))}

    @property
    def pair_given_0(self) -> Fraction:
        """P(x_i=1, x_j=1 | y=0), which independence would make bit_given_0 squared."""
        both = sum(comb(self.n - 2, ones - 2) for ones in range(2, self.m))
        return both / ((1 - self.prior) * 2**self.n)

    def __str__(self) -> str:
        errors = " and ".join(f"{count} with exactly {ones} bits set" for ones, count in self.wrong.items())
        return "\n".join(
            [
                f"TH({self.m},{self.n}) is linear: it is 1 where sum(x) - {self.surface} > 0.",
                f"P(y=1) = {self.prior}, P(x_i=1 | y=1) = {self.bit_given_1}, P(x_i=1 | y=0) = {self.bit_given_0}.",
                f"Naive Bayes learns TH({self.learned_m},{self.n}).",
                f"Of the {2**self.n} points, it is wrong on {errors or 'none'}.",
                f"P(x_i=1, x_j=1 | y=0) = {self.pair_given_0}, where independence would give {self.bit_given_0**2}.",
            ]
        )


def analyse_threshold(m: int = 3, n: int = 7) -> ThresholdAnalysis:
    """Train Bernoulli naive Bayes on TH(m, n) and read its counts as exact fractions. Print the result."""
    if not (isinstance(m, int) and isinstance(n, int) and 1 <= m <= n and 2 <= n <= _MOST_BITS):
        raise InputError(f"TH(m, n) needs whole numbers with 1 <= m <= n and 2 <= n <= {_MOST_BITS}")
    # The n rotations of one point with k ones, weighted by comb(n, k), count as n copies of all such points.
    ones, turn = np.indices((n + 1, n)).reshape(2, -1)
    X = Matrix.dense(((np.arange(n) + turn[:, None]) % n < ones[:, None]).astype(np.float64))
    data = Dataset(X, (ones >= m).astype(np.int32), np.arange(2), np.array([float(comb(n, k)) for k in ones]))
    bayes = LEARNERS["bayes"]
    settings = bayes.settings.checked({"kind": "bernoulli", "alpha": 0, "dtype": "float64", "device": "cpu"})
    state = train(bayes, settings, Prepared.of(data, Schema(), bayes, settings)).module.state_dict()
    (zeros, positives), counts = map(int, state["class_count"]), state["bernoulli_sums"][0, :, 0]
    return ThresholdAnalysis(
        m,
        n,
        Fraction(positives, zeros + positives),
        Fraction(int(counts[1]), positives),
        Fraction(int(counts[0]), zeros),
    )
