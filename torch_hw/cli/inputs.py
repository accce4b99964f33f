"""The files of `train` and `cv`."""

import argparse
import os
from dataclasses import dataclass
from typing import Any

from torch_hw.data.formats.badges import built_in
from torch_hw.data.matrix import Matrix
from torch_hw.data.options import TableOptions
from torch_hw.data.reading import Training, read_labelled, read_training
from torch_hw.data.source import Source
from torch_hw.runtime.arrays import Ints


@dataclass(frozen=True)
class Inputs:
    training: Training
    test: tuple[Matrix, Ints] | None
    record: dict[str, dict[str, str]]  # each file's name and hash

    @classmethod
    def read(cls, args: argparse.Namespace, settings: Any, precomputed: bool) -> "Inputs":
        group, keep = getattr(args, "group", None), getattr(args, "keep", ())
        options = TableOptions(
            args.label, args.ignore, args.text, group, args.words, keep, args.header, args.dates, args.sample_weight
        )
        sources = {"train": built_in("train") if args.train is None else Source(args.train, args.encoding, hashed=True)}
        training, test = read_training(sources["train"], settings.dtype, args.format, options, precomputed), None
        if args.test is not None or args.train is None:
            sources["test"] = built_in("test") if args.test is None else Source(args.test, args.encoding, hashed=True)
            test = read_labelled(sources["test"], training.schema, training.data.X.width, settings.dtype)
        record = {part: {"file": source.name, "sha256": source.digest} for part, source in sources.items()}
        for part in record:
            if os.path.isfile(path := getattr(args, part) or ""):
                record[part]["path"] = os.path.abspath(path)
        return cls(training, test, record)


def input_words(args: argparse.Namespace) -> list[str]:
    """What `train` must be told to read the files as this `cv` did."""
    lists = {"ignore": [*args.ignore, *args.keep, *filter(None, [args.group])], "text": args.text, "words": args.words}
    lists |= {
        name: [value]
        for name in ("test", "label", "sample_weight", "dates", "encoding", "format")
        if (value := getattr(args, name))
    }
    words = [word for name, values in lists.items() if values for word in (f"--{name.replace('_', '-')}", *values)]
    return [*filter(None, [args.train]), *words, *["--no-header"] * (not args.header)]
