"""Checks each thing that jitfuse needs, and runs a kernel."""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import jitfuse
from jitfuse import _C
from jitfuse._compatible import BUILT_FOR
from jitfuse.testing import assert_matches_eager


def cache_usage(clear: bool = False) -> tuple[Path | None, str]:
    name, kernels, size, most, refusal = _C.trim_cache(0 if clear else 2**62)
    if not name:
        return None, "off"
    if refusal:
        return None, refusal
    return Path(os.fsdecode(name)), f"{os.fsdecode(name)}: {kernels} kernels, {size / 2**20:.1f} of {most >> 20} MB"


def _settings() -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "jitfuse")
        with jitfuse.enabled():
            if not jitfuse.is_enabled():
                raise RuntimeError("JITFUSE_DISABLE is set")
    return (
        ", ".join(f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("JITFUSE_"))
        or "none"
    )


def _nvrtc() -> str:
    _C.compile_with_nvrtc('extern "C" __global__ void nothing() {}', 90)
    return _C.nvrtc_version()


def _gpus() -> str:
    lines = []
    for index in range(max(torch.cuda.device_count(), 1)):
        identity, architecture = _C.describe_gpu(index)
        target = _C.nvrtc_target(architecture)
        lines.append(
            f"{identity}, sm_{architecture}" + ("" if target.startswith("sm_") else f", from PTX for {target}")
        )
    return "; ".join(lines)


def _cache() -> str:
    folder, usage = cache_usage()
    try:
        if folder:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"{usage}; new kernels are not kept: {error.strerror}"
    return usage


def _kernel() -> str:
    unit = torch.jit.CompilationUnit("def f(x):\n    return (x * 2).softmax(1)\n")
    devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["cpu"]
    for device in devices:
        assert_matches_eager(unit.f, torch.randn(8, 100, device=device), kernels=1)
    return f"equal to eager {'in the emulator' if devices == ['cpu'] else 'on ' + ', '.join(devices)}"


CHECKS: dict[str, Callable[[], str]] = {
    "torch": lambda: f"{torch.__version__}, and jitfuse was built for {BUILT_FOR}",
    "settings": _settings,
    "NVRTC": _nvrtc,
    "GPU": _gpus,
    "cache": _cache,
    "kernel": _kernel,
}


def run() -> int:
    failed = False
    for name, check in CHECKS.items():
        try:
            print(f"ok      {name}: {check()}")
        except (AssertionError, RuntimeError, RuntimeWarning, ValueError) as error:
            failed = True
            print(f"FAILED  {name}: {str(error).strip().splitlines()[-1]}")
    return int(failed)
