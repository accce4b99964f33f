"""Settings as dataclass fields that carry their default, their check and their help.

The estimators inherit these fields and the scripts make their flags from them, so each is written once.
"""

import math
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self, cast

import numpy as np
import torch

from torch_hw.backends import NAMES
from torch_hw.features.scaling import MODES
from torch_hw.runtime.errors import InputError

# A check returns the value in its plain form, or raises InputError with what the value must be.
Check = Callable[[Any], Any]
MACHINE_SETTINGS = ("device", "memory_budget", "backend")
_SIZE = re.compile(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def option(default: Any, check: Check, help: str, tunable: bool = True, **more: Any) -> Any:
    """`tunable` says whether it may be an axis of a grid."""
    return field(default=default, metadata={"check": check, "help": help, "tunable": tunable}, **more)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def or_auto(check: Check) -> Check:
    def either(value: Any) -> Any:
        try:
            return value if is_auto(value) else check(value)
        except InputError as wanted:
            raise InputError(f"{wanted} or auto") from None

    return either


def number(wanted: str, accepts: Callable[[float], bool]) -> Check:
    def check(value: Any) -> float:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and -1e300 < cast(float, value) < 1e300
        if not is_number or not accepts(float(value)):
            raise InputError(wanted)
        return float(value)

    return check


POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number of 0 or more", lambda value: value >= 0)
FINITE = number("a finite number", math.isfinite)


def whole(least: int, most: int) -> Check:
    def check(value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
            raise InputError(f"a whole number from {least} to {most:,}")
        return int(value)

    return check


def one_of(*names: str) -> Check:
    def check(value: Any) -> str:
        if not isinstance(value, str) or value not in names:
            raise InputError(f"one of {', '.join(names)}")
        return str(value)

    return check


def boolean(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError("True or False")
    return bool(value)


def _seed(value: Any) -> int:
    if value is None:
        return secrets.randbits(31)
    return int(value.randint(2**31)) if isinstance(value, np.random.RandomState) else whole(0, 2**63 - 1)(value)


def _device(value: Any) -> str:
    if not isinstance(value, str | torch.device):
        raise InputError("auto, cpu, cuda, cuda:N or mps")
    return str(value)


def _dtype(value: Any) -> str:
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    return one_of("float32", "float64")(name)


def _size(value: Any) -> int | str:
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        value = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower())
    size = or_auto(number("a size such as 2GB, a number of bytes", lambda size: size >= 1))(value)
    return size if size == "auto" else int(size)


def _class_weight(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value == "balanced"):
        return value
    if isinstance(value, Mapping) and all(isinstance(w, Real) and 0 <= float(w) < math.inf for w in value.values()):
        return {label.item() if isinstance(label, np.generic) else label: float(w) for label, w in value.items()}
    raise InputError("balanced, or a weight of 0 or more for each label")


def _backend(value: Any) -> Any:
    return value if callable(value) else one_of(*NAMES)(value)


EPOCHS = whole(1, 1_000_000)


def scale() -> Any:
    return option("auto", one_of(*MODES), "auto (standardised measurements), none, standard or maxabs")


def shuffle() -> Any:
    return option(
        True, boolean, "visit the rows in the file's order, not in a fresh random one each epoch", kw_only=True
    )


def options_of(settings: "type[Settings]") -> dict[str, Any]:
    """A settings class's fields by name."""
    return settings.__dataclass_fields__


def check_value(settings: "type[Settings]", name: str, value: Any) -> Any:
    try:
        return options_of(settings)[name].metadata["check"](value)
    except InputError as wanted:
        raise InputError(f"{name} must be {wanted}, not {value!r}") from None


def accepts(settings: "type[Settings]", name: str, value: object) -> bool:
    try:
        check_value(settings, name, value)
    except InputError:
        return False
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class Settings:
    """What every learner has. Nothing is checked on construction, as scikit-learn requires."""

    random_state: Any = option(0, _seed, "seed of the folds, the orders and the trees' samples")
    device: Any = option("auto", _device, "auto (a GPU only for large jobs), cpu, cuda, cuda:N or mps", tunable=False)
    dtype: Any = option("float32", _dtype, "float32 or float64", tunable=False)
    memory_budget: Any = option(
        "auto", _size, "memory for working tensors, such as 2GB; larger jobs run in chunks", tunable=False
    )
    backend: Any = option(
        "auto", _backend, "auto (Numba on the CPU, Triton on CUDA), reference, torch or triton", tunable=False
    )
    class_weight: Any = option(None, _class_weight, "balanced, or LABEL=WEIGHT for any of the labels")

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Settings from any of `values` that belong to this class, and the defaults."""
        items = options_of(cls).items()
        return cls(**{name: check_value(cls, name, values.get(name, item.default)) for name, item in items})

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in options_of(type(self))}

    def portable(self) -> dict[str, Any]:
        """Those that shape a model, without those that only say how this machine runs it."""
        return {name: value for name, value in self.as_dict().items() if name not in MACHINE_SETTINGS}
