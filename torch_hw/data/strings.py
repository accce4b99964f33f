"""Many short texts at once, through Polars."""

import numpy as np
import polars as pl


def split(content: bytes, end: str, quoted: bool) -> pl.Series:
    """The texts that each finish with the character `end`. An empty one is null."""
    quote, schema = '"' if quoted else None, {"cell": pl.String}
    return pl.read_csv(
        content, has_header=False, separator="\0", schema=schema, raise_if_empty=False, eol_char=end, quote_char=quote
    )["cell"]


def factorize(texts: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Each text's index into the distinct texts, and those."""
    codes = texts.fill_null("").cast(pl.Categorical(pl.Categories.random())).to_physical().to_numpy()
    rows = np.zeros(int(codes.max()) + 1 if len(codes) else 0, np.uint32)
    rows[codes] = np.arange(len(codes), dtype=np.uint32)
    return codes, texts.gather(rows).fill_null("")
