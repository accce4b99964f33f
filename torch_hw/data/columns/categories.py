"""Categories: an indicator for each. A missing or unseen one is all zeros."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from torch_hw.data.columns.base import Column, Entries
from torch_hw.data.options import TableOptions
from torch_hw.data.spelling import Lookup, is_missing, meaning, merge_spellings, merged_pairs
from torch_hw.data.table import Table
from torch_hw.runtime.notes import listing, note


@dataclass(frozen=True)
class Category(Column):
    type = "category"
    categories: list[str]
    aliases: dict[str, str] = field(default_factory=dict)  # other spellings that training had
    exact: bool = False  # whether a cell must be written just as its category is

    @classmethod
    def recognises(cls, table: Table, name: str) -> bool:
        return True

    @classmethod
    def learn(cls, table: Table, name: str, options: TableOptions) -> Self:
        cells = table.cells(name)
        if name in options.text:
            return cls(name, sorted(filter(None, cells.texts)), exact=True)
        present = [at for at, text in enumerate(cells.texts) if not is_missing(text)]
        names = merge_spellings([cells.texts[at] for at in present], cells.counts[present].tolist())
        if pairs := merged_pairs(names):
            note(f"{table.source}: column {name!r} reads {listing(pairs)}; --text keeps them apart")
        categories = sorted(set(names.values()), key=lambda text: (str(meaning(text)), text))
        return cls(name, categories, {text: common for text, common in names.items() if text != common})

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories]

    @property
    def width(self) -> int:
        return len(self.categories)

    @cached_property
    def _lookup(self) -> Lookup:
        lookup = Lookup(self.categories, self.aliases)
        if self.exact:
            lookup.written, lookup.meant = {text: at for at, text in enumerate(self.categories)}, {}
        return lookup

    def encode(self, table: Table, name: str) -> Entries:
        found = np.array(list(map(self._lookup.find, table.cells(name).texts)), np.int32)[:, None]
        return Entries.slots(np.ones(found.shape), found)
