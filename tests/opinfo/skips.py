"""Every sample that is not required to run fused, and why."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Kind(enum.Enum):
    #: It is still compared with eager, but its operator is only partly fused, and does not count.
    CUT = "ATen runs it"
    #: It is checked to fail without jitfuse too.
    UNSCRIPTABLE = "TorchScript cannot express it"
    #: It is not run.
    UNDEFINED = "eager's result is undefined"


@dataclass(frozen=True)
class Skip:
    kind: Kind
    names: str
    reason: str
    applies: Callable[[Any], object]


def is_error(trial: Any) -> bool:
    return trial.dtype is None


def is_complex(trial: Any) -> bool:
    return not is_error(trial) and bool(trial.dtype.is_complex)


def has_max_norm(trial: Any) -> bool:
    return trial.kwargs.get("max_norm") is not None


def needs_singular_values(trial: Any) -> bool:
    order = trial.argument(1, "p" if trial.name == "norm" else "ord")
    axes = trial.argument(2, "dim")
    of_matrix = trial.args[0].dim() == 2 if axes is None else not isinstance(axes, int) and len(axes) == 2
    return order == "nuc" or (order in (2, -2) and trial.name != "norm" and (of_matrix or "matrix" in trial.name))


CUT, UNSCRIPTABLE, UNDEFINED = Kind

SKIPS = [
    Skip(
        UNSCRIPTABLE,
        "F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.adaptive_max_pool2d F.adaptive_max_pool3d",
        "`None` in the output size",
        lambda t: isinstance(size := t.argument(1, "output_size"), tuple | list) and None in size,
    ),
    Skip(
        UNSCRIPTABLE,
        "F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.adaptive_max_pool2d F.adaptive_max_pool3d",
        "the error for too few axes, which has no message in TorchScript",
        lambda t: is_error(t) and t.args[0].dim() == len(t.kwargs["output_size"]),
    ),
    Skip(
        UNSCRIPTABLE,
        "F.triplet_margin_loss",
        "the error for a negative margin, where TorchScript prints -1.0 as `-1.`",
        lambda t: t.kwargs.get("margin", 1) < 0,
    ),
    Skip(
        UNSCRIPTABLE,
        "__radd__ __rand__ __rdiv__ __rmod__ __rmul__ __ror__ __rpow__ __rsub__ __rxor__ atan2 copysign eq fmod gcd "
        "ge gt le lt ne polar pow remainder",
        "the error for a number in the place of a tensor, which TorchScript accepts",
        lambda t: is_error(t) and isinstance(t.args[0], int),
    ),
    Skip(
        UNSCRIPTABLE,
        "byte char double float half int long short",
        "the argument `memory_format`",
        lambda t: "memory_format" in t.kwargs,
    ),
    Skip(
        UNSCRIPTABLE,
        "max min",
        "`out=` without an axis",
        lambda t: t.form == "out" and len(t.args) == 1 and "dim" not in t.kwargs,
    ),
    Skip(
        UNDEFINED,
        "clamp_max clamp_min",
        "the error for a number as the bound, which eager does not raise",
        lambda t: is_error(t) and not isinstance(t.args[0], int) and isinstance(t.args[1], int),
    ),
    Skip(
        UNSCRIPTABLE,
        "F.embedding",
        "`max_norm`, with which TorchScript leaves the weight's version as it is",
        has_max_norm,
    ),
    Skip(CUT, "F.embedding", "`max_norm`", has_max_norm),
    Skip(CUT, "prod", "complex numbers", is_complex),
    Skip(CUT, "linalg.matrix_norm linalg.norm norm", "a norm of singular values", needs_singular_values),
    Skip(
        CUT,
        "linspace logspace",
        "an integer dtype, or a tensor as a bound",
        lambda t: (
            not is_error(t) and (len(t.tensors) > (t.form == "out") or not t.dtype.is_floating_point | is_complex(t))
        ),
    ),
    Skip(
        CUT,
        "repeat_interleave",
        "a tensor of counts, on which the result's size depends",
        lambda t: not isinstance(t.argument(1, "repeats"), int),
    ),
    Skip(CUT, "searchsorted", "a sorter, which ATen checks on the host", lambda t: t.kwargs.get("sorter") is not None),
]


def skip_for(trial: Any) -> Skip | None:
    return next((skip for skip in SKIPS if trial.name in skip.names.split() and skip.applies(trial)), None)
