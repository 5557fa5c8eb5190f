"""Turning jitfuse on and off."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from jitfuse import _C


def enable(emulate: bool | None = None) -> None:
    """Fuses scripted code from now on. Code that has already run needs `reset` first.

    With `emulate`, CPU tensors fuse too, in the emulator; JITFUSE_EMULATE gives its default.
    While JITFUSE_DISABLE is set, jitfuse stays off.
    """
    obstacle = _C.enable(None if emulate is None else bool(emulate))
    if is_enabled():
        _C.prepare_torchscript()
    if not obstacle and is_enabled() and not torch.jit._state._enabled:
        obstacle = "PYTORCH_JIT=0 turns scripting off, so only loaded models fuse"
    if obstacle:
        warnings.warn(f"jitfuse is on, but {obstacle}", RuntimeWarning, stacklevel=2)


def disable() -> None:
    """Restores PyTorch's settings. Regions that exist are interpreted, and keep their plans."""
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
    """Lets backward read only the arguments and results that eager's reads, so the others may be overwritten.

    It holds for later forward calls, in all threads. `enable` turns it on if JITFUSE_SAVE_AS_EAGER is set.
    """
    _C.set_saves_as_eager(on)


def use_graphs(on: bool = True) -> None:
    """Whether plans that are bound by the host replay as CUDA graphs, which they do by default.

    It holds for later calls, in all threads. `enable` turns it off if JITFUSE_NO_GRAPHS is set.
    """
    _C.set_replaying(on)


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
