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


SKIPS: list[Skip] = []


def skip_for(trial: Any) -> Skip | None:
    return next((skip for skip in SKIPS if trial.name in skip.names.split() and skip.applies(trial)), None)
