"""Fuses one function, shows its kernel, and compares it with eager."""

import inspect
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable

import torch
from torch import Tensor

import jitfuse
from jitfuse import _C
from jitfuse._torchscript import hide_deprecations, script


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return 0.5 * y * (1.0 + torch.tanh(0.7978845608028654 * (y + 0.044715 * y * y * y)))


def _logged(call: Callable[[], Tensor]) -> tuple[Tensor, str]:
    """The result of `call`, and the kernels that it logs. C++ writes those to the process's stderr."""
    level = torch._C._jit_get_logging_option()
    with tempfile.TemporaryFile("w+") as log:
        sys.stderr.flush()
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        torch._C._jit_set_logging_option(">>cuda_codegen")
        try:
            result = call()
        finally:
            torch._C._jit_set_logging_option(level)
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        return result, re.sub(r"^\[DEBUG [^]]*\] ", "", log.read(), flags=re.MULTILINE)


def _microseconds(call: Callable[[], Tensor]) -> float:
    steps, times = 20, []
    for _ in range(6):  # the median passes over the first, in which NNC compiles
        start, end = torch.Event("cuda", enable_timing=True), torch.Event("cuda", enable_timing=True)
        start.record()
        for _ in range(steps):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / steps)
    return statistics.median(times)


def run() -> int:
    hide_deprecations()
    on_gpu = torch.cuda.is_available()
    device, rows = ("cuda", 8192) if on_gpu else ("cpu", 16)
    x = torch.randn(rows, 4096, device=device, dtype=torch.bfloat16)
    bias = torch.randn(4096, device=device, dtype=torch.bfloat16)
    scripted = script(bias_gelu)
    print(inspect.getsource(bias_gelu))

    with jitfuse.enabled(emulate=not on_gpu):
        result, kernel = _logged(lambda: scripted(x, bias))
        counters = jitfuse.counters()
        print(kernel)
        if counters["launches"] != 1:
            cause = "see the warning above" if jitfuse.is_enabled() else "JITFUSE_DISABLE is set"
            print(f"The function was not fused: {cause}.", file=sys.stderr)
            return 1
        ours = _microseconds(lambda: scripted(x, bias)) if on_gpu else 0.0

    if on_gpu:
        print(f"One kernel ran on {torch.cuda.get_device_name()}, compiled by NVRTC {_C.nvrtc_version()}.")
    else:
        nvrtc = f"NVRTC {version} compiled the kernel" if (version := _C.nvrtc_version()) else "NVRTC is missing too"
        print(f"There is no GPU here. {nvrtc}, and the emulator ran it.")

    exact = bias_gelu(x.double(), bias.double())
    our_error, eager_error = (float((y - exact).norm() / exact.norm()) for y in (result, bias_gelu(x, bias)))
    right = our_error <= 3 * eager_error
    print(
        f"The result is {'equal to' if right else 'DIFFERENT from'} eager's: "
        f"its relative distance from float64 is {our_error:.2g}, and eager's is {eager_error:.2g}."
    )

    if on_gpu:
        jitfuse.reset(scripted)
        eager, nnc = _microseconds(lambda: bias_gelu(x, bias)), _microseconds(lambda: scripted(x, bias))
        print(f"\nMicroseconds for {rows} x 4096 bfloat16:  eager {eager:.0f}   NNC {nnc:.0f}   jitfuse {ours:.0f}")
    return 0 if right else 1
