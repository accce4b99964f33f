"""Users' text in plots, in whatever script it is written."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager, rcParams


@cache
def _family_with(letter: str) -> str | None:
    """An installed font that can draw it, the default one first."""
    fonts = sorted(
        font_manager.fontManager.ttflist,
        key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name),
    )
    for font in fonts:
        with suppress(OSError, RuntimeError):
            # The last-resort font has only boxes.
            if "Last Resort" not in font.name and font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None


def legible(text: str) -> str:
    """Add the fonts that it needs to the current style. A letter that no font has becomes its code, and not a box."""
    families = {letter: _family_with(letter) for letter in text if not letter.isascii()}
    rcParams["font.family"] = list(dict.fromkeys([*rcParams["font.family"], *filter(None, families.values())]))
    return "".join(letter if families.get(letter, "ASCII") else ascii(letter)[1:-1] for letter in text)
