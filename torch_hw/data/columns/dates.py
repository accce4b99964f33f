"""Dates and times: the instant, and indicators of the month, the weekday and the hour where they vary."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import cached_property
from typing import Self

import numpy as np

from torch_hw.data.columns.base import Column, Entries
from torch_hw.data.numerals import NO_NUMBER
from torch_hw.data.options import ORDERS, Order, TableOptions
from torch_hw.data.table import Table

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_ABSENT = (*NO_NUMBER, "nat", "0000-00-00")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAYS = [
    r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
    r"(?P<y>(?:19|20)\d\d)-(?P<m>\d\d)",
    r"(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<y>\d{4})",
    r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<y>\d\d)",
    r"(?P<a>\d\d)([-.])(?P<b>\d\d)\2(?P<y>\d\d)",
    rf"(?:[a-z]+,? )?(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<m>{_MONTH}),?[- /]?(?P<y>\d\d(?:\d\d)?)",
    rf"(?:[a-z]+,? )?(?P<m>{_MONTH})[- ](?:(?P<d>\d\d?)(?:st|nd|rd|th)?,?[- ])?(?P<y>\d{{4}})",
]
_TIME = r"(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_TIME += r" ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?"
_FORMS = [re.compile(form, re.ASCII) for form in (*(rf"{day}(?:(?:t|,? +){_TIME})?" for day in _DAYS), _TIME)]
_EPOCH = datetime(1970, 1, 1)


def _parse(text: str, order: Order) -> datetime | None:
    """None if the text is no date, or needs an `order` of day and month and has none."""
    if text[4:5] == text[7:8] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    parts = next((match.groupdict() for form in _FORMS if (match := form.fullmatch(text.lower()))), None)
    if parts is None:
        return None
    day, month, year = parts.get("d") or "1", parts.get("m") or "1", int(parts.get("y") or 1970)
    if "a" in parts:
        if order is None:
            readings = {_parse(text, either) for either in ORDERS} - {None}
            return readings.pop() if len(readings) == 1 else None
        day, month = (parts["a"], parts["b"]) if order == "dmy" else (parts["b"], parts["a"])
    year += 0 if year > 99 else 2000 if year < 69 else 1900
    hour, zone = int(parts["H"] or 0), (parts["zone"] or "").replace(":", "").ljust(5, "0")
    hour = hour % 12 + 12 * (parts["half"] == "pm") if parts["half"] else hour
    with suppress(ValueError, OverflowError):
        ahead = timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[3:]))
        month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        moment = datetime(year, month_number, int(day), hour, int(parts["M"] or 0), tzinfo=timezone(ahead))
        return moment + timedelta(seconds=float(parts["S"] or 0))
    return None


def _read(table: Table, name: str, order: Order) -> np.ndarray:
    """For each distinct text, days since 1970, month, weekday and hour; NaN where it is missing."""
    fields: list[tuple[float, ...]] = []
    for text in table.cells(name).texts:
        if moment := _parse(text, order):
            days = (moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)).total_seconds() / 86_400
            fields.append((days, moment.month, moment.weekday(), moment.hour))
        elif text.lower() in _ABSENT:
            fields.append((np.nan,) * 4)
        elif order is None and _parse(text, "dmy"):
            cure = "write it as YYYY-MM-DD, or train with --dates dmy or --dates mdy"
            table.refuse_text(name, text, f"may be day/month or month/day; {cure}")
        else:
            wanted = f"a date in the order {order}" if order else "a date"
            table.refuse_text(name, text, f"is not {wanted}; correct it, or mark the column with --text")
    return np.array(fields).reshape(-1, 4)


@dataclass(frozen=True)
class Date(Column):
    type = "date"
    order: Order
    months: list[int]
    weekdays: list[int]
    hours: list[int]

    @classmethod
    def recognises(cls, table: Table, name: str) -> bool:
        sample = table.texts[name].sample(_ABSENT)[::5] if name in table.texts else []
        is_date = {text: len(text) < 48 and bool(_parse(text, "dmy") or _parse(text, "mdy")) for text in set(sample)}
        return sum(map(is_date.__getitem__, sample)) > 0.8 * len(sample)

    @classmethod
    def learn(cls, table: Table, name: str, options: TableOptions) -> Self:
        order = options.dates
        for text in [] if order else table.cells(name).texts:
            fitting = [] if text[4:5] == "-" else [either for either in ORDERS if _parse(text, either)]
            if len(fitting) == 1:
                order = fitting[0]
                break
        fields = _read(table, name, order)
        found = (np.unique(field[~np.isnan(field)]).astype(int).tolist() for field in fields.T[1:])
        return cls(name, order, *(values if len(values) > 1 else [] for values in found))

    @cached_property
    def features(self) -> list[str]:
        return [
            self.name,
            *(f"{self.name}:month={_MONTHS[month - 1].title()}" for month in self.months),
            *(f"{self.name}:weekday={_WEEKDAYS[day].title()}" for day in self.weekdays),
            *(f"{self.name}:hour={hour}" for hour in self.hours),
        ]

    def encode(self, table: Table, name: str) -> Entries:
        fields = _read(table, name, self.order)
        values, indices, first = np.ones(fields.shape), np.zeros(fields.shape, np.int32), 1
        values[:, 0] = fields[:, 0]
        for slot, known in enumerate((self.months, self.weekdays, self.hours), 1):
            places = first + np.searchsorted(known, fields[:, slot])
            indices[:, slot] = np.where(np.isin(fields[:, slot], known), places, -1)
            first += len(known)
        return Entries.slots(values, indices)
