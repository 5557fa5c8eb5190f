"""A fuser for PyTorch: models become tuned CUDA kernels.

torch.compile(model, backend="jitfuse")(x)

jitfuse.enable()
torch.jit.script(model)(x)
"""

from jitfuse import _compatible  # noqa: F401  (first, because it loads and checks the PyTorch that the rest links)
from jitfuse._compile import compile
from jitfuse._counters import counters, cuts, library_steps, replays, reset_counters
from jitfuse._explain import explain
from jitfuse._settings import configure, configured
from jitfuse._switch import disable, enable, enabled, is_enabled, reset, save_as_eager, use_graphs
from jitfuse.report import Report

__all__ = [
    "Report",
    "compile",
    "configure",
    "configured",
    "counters",
    "cuts",
    "disable",
    "enable",
    "enabled",
    "explain",
    "is_enabled",
    "library_steps",
    "replays",
    "reset",
    "reset_counters",
    "save_as_eager",
    "use_graphs",
]
