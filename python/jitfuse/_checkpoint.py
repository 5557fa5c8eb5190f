"""Tells the library which call of `torch.utils.checkpoint` a thread is in. See csrc/region/journal.h."""

import inspect
from typing import Any

from jitfuse import _C


def journal_of(pack_hook: Any) -> _C.Journal | None:
    """A checkpointed call has a frame, which both its own hook and those of its recomputations close over."""
    if getattr(pack_hook, "__module__", None) != "torch.utils.checkpoint":
        return None
    if not hasattr(pack_hook, "jitfuse_journal"):
        plain = inspect.unwrap(pack_hook)
        cells = dict(zip(plain.__code__.co_freevars, plain.__closure__, strict=True))
        recomputing = "target_frame_ref" in cells
        frame = cells["target_frame_ref"].cell_contents() if recomputing else cells["frame"].cell_contents
        journal = vars(frame).setdefault("jitfuse_journal", _C.Journal())
        pack_hook.jitfuse_journal = journal.reader() if recomputing else journal
    found: _C.Journal = pack_hook.jitfuse_journal
    return found
