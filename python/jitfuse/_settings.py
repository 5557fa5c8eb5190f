"""The environment's settings, from Python."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from jitfuse import _C

Setting = str | int | bool | os.PathLike[str] | Iterable[str] | None

NAMES = sorted(name for name, _, configurable, _ in _C.settings() if configurable)
PATHS = [name for name, kind, _, _ in _C.settings() if kind == "Path"]

_overrides: dict[str, str] = {}


def _text(name: str, value: Setting) -> str:
    if name in PATHS and not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} takes a path, not {value!r}")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return ",".join(value) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)


def _apply(overrides: dict[str, str]) -> None:
    global _overrides
    try:
        _C.configure(overrides)
    except ValueError:
        with contextlib.suppress(ValueError):  # the environment may be at fault
            _C.configure(_overrides)
        raise
    _overrides = overrides


def configure(**settings: Setting) -> None:
    """Sets what the variables do, for all threads: `dump="ptx"` is JITFUSE_DUMP=ptx, and so on.

    None gives a setting back to the environment. A bad value raises ValueError and changes nothing.
    """
    overrides = dict(_overrides)
    for typed, value in settings.items():
        name = typed.lower()
        if name not in NAMES:
            raise TypeError(f"jitfuse has no setting {typed!r}; it has {', '.join(NAMES)}")
        if value is None:
            overrides.pop(name, None)
        else:
            overrides[name] = _text(name, value)
    _apply(overrides)


@contextlib.contextmanager
def configured(**settings: Setting) -> Iterator[None]:
    """As `configure`, until the block ends."""
    before = _overrides
    configure(**settings)
    try:
        yield
    finally:
        _apply(before)
