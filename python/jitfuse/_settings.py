"""The environment's settings for debugging, from Python."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from jitfuse import _C

Setting = str | int | bool | os.PathLike[str] | Iterable[str] | None

NAMES = (
    "cache_dir",
    "compile",
    "dump",
    "dump_buffered",
    "dump_dir",
    "dump_file",
    "dump_unused",
    "exclude",
    "line_info",
    "max_arch",
    "max_blocks",
    "max_threads",
    "no_swizzle",
    "strict",
    "sync",
    "use_edited",
    "verify",
)

PATHS = ("cache_dir", "dump_dir", "dump_file")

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
        _C.override_settings(overrides)
        _C.read_settings()
    except ValueError:
        _C.override_settings(_overrides)
        with contextlib.suppress(ValueError):  # the environment may be at fault
            _C.read_settings()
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
        variable = f"JITFUSE_{name.upper()}"
        if value is None:
            overrides.pop(variable, None)
        else:
            overrides[variable] = _text(name, value)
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
