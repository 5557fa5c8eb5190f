"""What has happened, in numbers."""

from jitfuse import _C


def counters() -> dict[str, int]:
    """What has happened since `reset_counters`, in all threads.

    The keys are regions, plans, kernels_compiled, cache_hits, launches and fallbacks.
    """
    return {name: value for name, value in _C.counters() if name not in ("cuts", "library_steps", "replays")}


def cuts() -> int:
    """How often since `reset_counters` ATen has run an operator of a region, between two plans."""
    return dict(_C.counters())["cuts"]


def library_steps() -> int:
    """How many matmuls, convolutions and attentions plans have left to ATen since `reset_counters`."""
    return dict(_C.counters())["library_steps"]


def replays() -> int:
    """How many calls of plans have been one launch of a CUDA graph since `reset_counters`."""
    return dict(_C.counters())["replays"]


def reset_counters() -> None:
    _C.reset_counters()
