"""The compiled scanner behind the libSVM reader. Its text must end in a line break, which stops every loop."""

from functools import cache

import numpy as np

from torch_hw.runtime.arrays import Floats, Ints, intp
from torch_hw.runtime.jit import inline, jit
from torch_hw.runtime.simd import exact_fma

FINE, BAD_PAIR, BAD_VALUE, BAD_INDEX = range(4)
LARGEST_INDEX = 10**18
_LOWEST_POWER, _HIGHEST_POWER = -345, 309
_TAB, _FEED, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E, _Q, _I, _D = b"\t\n\r #+-.0:eqid"
_LOWER_CASE = 32


@cache
def powers_of_ten() -> np.ndarray:
    """Each power as (high + low) * 2**shift, with about 106 good bits, so that 17 digits round correctly."""
    table = []
    for power in range(_LOWEST_POWER, _HIGHEST_POWER + 1):
        shift = -200 if power < -200 else 200 if power > 200 else 0
        top, bottom = 10 ** max(power, 0) << max(-shift, 0), 10 ** max(-power, 0) << max(shift, 0)
        high = top / bottom
        high_top, high_bottom = high.as_integer_ratio()
        table.append((high, (top * high_bottom - high_top * bottom) / (bottom * high_bottom), 2.0**shift))
    return np.array(table)


@inline
def _byte(text: Ints, at: int) -> int:
    return intp(text[np.uintp(at)])


@inline
def _ends_row(byte: int) -> bool:
    return (byte == _FEED) | (byte == _RETURN) | (byte == _HASH)


@inline
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@inline
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _ZERO + 9)


@inline
def _skip_blanks(text: Ints, at: int) -> int:
    while _is_blank(_byte(text, at)):
        at += 1
    return at


@inline
def _integer(text: Ints, at: int) -> tuple[int, int]:
    """The digits from `at` on, capped at LARGEST_INDEX, and where they end."""
    number = 0
    while _is_digit(_byte(text, at)):
        number = number * 10 + _byte(text, at) - _ZERO if number < LARGEST_INDEX // 10 else LARGEST_INDEX
        at += 1
    return number, at


@inline
def _decimal(text: Ints, at: int, powers: Floats) -> tuple[float, int]:
    """The number from `at` on, NaN if there is none, and where it ends."""
    sign = -1.0 if _byte(text, at) == _MINUS else 1.0
    at += (_byte(text, at) == _MINUS) | (_byte(text, at) == _PLUS)
    mantissa = power = digits = after_point = 0
    while True:
        digit = _byte(text, at) - _ZERO
        if _is_digit(digit + _ZERO):
            digits += 1
            if mantissa < 9 * 10**17:
                mantissa = mantissa * 10 + digit
                power -= after_point
            else:
                power += 1 - after_point
        elif digit == _POINT - _ZERO and not after_point:
            after_point = 1
        else:
            break
        at += 1
    if _byte(text, at) | _LOWER_CASE == _E:
        negative = _byte(text, at + 1) == _MINUS
        first = at + 1 + (negative | (_byte(text, at + 1) == _PLUS))
        exponent, at = _integer(text, first)
        power += -exponent if negative else exponent
        digits *= at > first
    if not digits:
        return np.nan, at
    if power == 0 or power < _LOWEST_POWER:
        return sign * mantissa * (power == 0), at
    row = np.uintp((power if power < _HIGHEST_POWER else _HIGHEST_POWER) - _LOWEST_POWER)
    high = np.float64(mantissa)
    low = np.float64(mantissa - np.int64(high))
    product = high * powers[row, 0]
    error = exact_fma(high, powers[row, 0], -product) + (high * powers[row, 1] + low * powers[row, 0])
    return sign * (product + error) * powers[row, 2], at


@jit
def scan(text: Ints, powers: Floats, rows: Ints, indices: Ints, values: Floats) -> tuple[int, int, int, bool]:
    """Fill `indices`, `values` and, for each row, (label start, label end, label hash, entries so far).

    Returns (fault, its offset, rows read, whether every row's indices rise).
    """
    at = row = entries = 0
    rising = True
    while at < len(text):
        at = _skip_blanks(text, at)
        if not _ends_row(_byte(text, at)):
            start, digest, byte = at, 0, _byte(text, at)
            while not (_is_blank(byte) | _ends_row(byte) | (byte == _COLON)):
                digest = (digest ^ byte) * 0x100000001B3 + 1
                at += 1
                byte = _byte(text, at)
            if byte == _COLON:  # a row without a label
                at, digest = start, 0
            rows[row, 0], rows[row, 1], rows[row, 2] = start, at, digest
            previous = -1
            at = _skip_blanks(text, at)
            while not _ends_row(_byte(text, at)):
                start = at
                is_query = _byte(text, at) == _Q and _byte(text, at + 1) == _I and _byte(text, at + 2) == _D
                index, at = _integer(text, at + 3 * is_query)
                if at == start or _byte(text, at) != _COLON:
                    return BAD_PAIR, start, row, rising
                if index == LARGEST_INDEX:
                    return BAD_INDEX, start, row, rising
                value, at = _decimal(text, _skip_blanks(text, at + 1), powers)
                if value - value != 0 or not (_is_blank(_byte(text, at)) | _ends_row(_byte(text, at))):
                    return BAD_VALUE, start, row, rising
                if not is_query:
                    indices[np.uintp(entries)], values[np.uintp(entries)] = index, value
                    entries += 1
                    rising &= index > previous
                    previous = index
                at = _skip_blanks(text, at)
            rows[row, 3] = entries
            row += 1
        while _byte(text, at) != _FEED and _byte(text, at) != _RETURN:
            at += 1
        at += 1
    return FINE, 0, row, rising
