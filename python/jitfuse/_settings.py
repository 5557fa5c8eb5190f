"""The environment's settings, from Python."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping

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


def _name(typed: str) -> str:
    if typed.lower() not in NAMES:
        raise TypeError(f"jitfuse has no setting {typed!r}; it has {', '.join(NAMES)}")
    return typed.lower()


def texts_of(settings: Mapping[str, Setting]) -> dict[str, str]:
    """As they would be typed into the variables. None leaves a setting out."""
    named = {_name(typed): value for typed, value in settings.items()}
    return {name: _text(name, value) for name, value in named.items() if value is not None}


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
    cleared = {_name(typed) for typed, value in settings.items() if value is None}
    _apply({name: text for name, text in _overrides.items() if name not in cleared} | texts_of(settings))


@contextlib.contextmanager
def configured(**settings: Setting) -> Iterator[None]:
    """As `configure`, until the block ends."""
    before = _overrides
    configure(**settings)
    try:
        yield
    finally:
        _apply(before)
