"""Column types. Each class says how to recognise its columns, learn them, and turn them into features."""

from torch_hw.data.columns.base import Column
from torch_hw.data.columns.categories import Category
from torch_hw.data.columns.dates import Date
from torch_hw.data.columns.numbers import Number
from torch_hw.data.columns.words import Words

TYPES: dict[str, type[Column]] = {kind.type: kind for kind in (Date, Number, Words, Category)}  # in the order tried
