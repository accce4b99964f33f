"""What every column type offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from torch_hw.data.options import TableOptions
from torch_hw.data.table import Table


class Entries(NamedTuple):
    """The features of each of a column's distinct texts, as CSR."""

    values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def slots(cls, values: np.ndarray, indices: np.ndarray) -> "Entries":
        """From [texts, slots] tables. A slot whose value is 0, or whose index is -1, is empty."""
        stored = (values != 0) & (indices >= 0)
        return cls(values[stored], indices[stored], np.append(0, np.cumsum(stored.sum(1))))


@dataclass(frozen=True)
class Column(ABC):
    """The fields are all that was learned, and go into the model file as JSON."""

    type: ClassVar[str]
    name: str

    @classmethod
    @abstractmethod
    def recognises(cls, table: Table, name: str) -> bool: ...

    @classmethod
    @abstractmethod
    def learn(cls, table: Table, name: str, options: TableOptions) -> Self: ...

    @property
    @abstractmethod
    def features(self) -> list[str]:
        """A name for each feature."""

    @abstractmethod
    def encode(self, table: Table, name: str) -> Entries:
        """Of the table's column `name`. A missing number is NaN."""

    @property
    def width(self) -> int:
        return len(self.features)
