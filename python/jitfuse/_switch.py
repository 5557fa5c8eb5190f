"""Turning jitfuse on and off."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from jitfuse import _C
from jitfuse._checkpoint import journal_of

_C.find_journals_with(journal_of)


def _switch(name: str, value: object) -> bool:
    """Any text but the empty one is true to Python, "false" too."""
    if isinstance(value, str | bytes):
        raise TypeError(f"{name} takes True or False, not the text {value!r}")
    return bool(value)


def enable(emulate: bool | None = None) -> None:
    """Fuses scripted code from now on. Code that has already run needs `reset` first.

    With `emulate`, CPU tensors fuse too, in the emulator; JITFUSE_EMULATE gives its default.
    While JITFUSE_DISABLE is set, jitfuse stays off.
    """
    _C.enable(None if emulate is None else _switch("emulate", emulate))
    if is_enabled() and not torch.jit._state._enabled:
        message = "jitfuse is on, but PYTORCH_JIT=0 turns scripting off, so only loaded models fuse"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def disable() -> None:
    """Leaves new scripts to PyTorch. Regions that exist are interpreted, and keep their plans."""
    _C.set_state(_C.State.OFF)


def is_enabled() -> bool:
    return _C.state() != _C.State.OFF


@contextlib.contextmanager
def enabled(emulate: bool | None = None) -> Iterator[None]:
    """As `enable`, until the block ends. Without `emulate`, an enclosing block's choice stays."""
    before = _C.state()
    enable(True if emulate is None and before == _C.State.EMULATING else emulate)
    try:
        yield
    finally:
        _C.set_state(before)


def save_as_eager(on: bool = True) -> None:
    """Whether backward reads only the arguments and results that eager's reads, as it does by default.

    With False it may read any of them, which is faster. The caller then promises to leave them all as they are until
    backward has run. It holds for later forward calls, in all threads. JITFUSE_SAVE_AS_EAGER sets it at `enable`.
    """
    _C.set_switch("save_as_eager", _switch("save_as_eager", on))


def use_graphs(on: bool = True) -> None:
    """Whether plans that are bound by the host replay as CUDA graphs, which they do by default.

    It holds for later calls, in all threads. JITFUSE_NO_GRAPHS sets it at `enable`.
    """
    _C.set_switch("no_graphs", not _switch("use_graphs", on))


def reset(scripted: object) -> None:
    """Forgets the optimised graphs of a scripted function, method or module, so that the next call makes new ones.

    TorchScript keeps separate graphs with and without autocast; this forgets those of the current state.
    """
    if isinstance(scripted, torch.jit.ScriptFunction | torch.ScriptMethod):
        scripted._debug_flush_compilation_cache()  # type: ignore[union-attr]
    elif isinstance(scripted, torch.jit.ScriptModule):
        for module in scripted.modules():
            compiled: Any = module._c
            for name in compiled._method_names():
                reset(compiled._get_method(name))
    else:
        raise TypeError(f"jitfuse.reset needs a scripted function, method or module, not {type(scripted).__name__}")
