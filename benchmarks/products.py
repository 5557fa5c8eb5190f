"""Device time of a linear layer with bias and GELU: one kernel of ours, or cuBLAS and then a fused kernel.

    python benchmarks/products.py
    python benchmarks/products.py --dtype float32 --rows 1 8 32 --widths 1024 4096

Each time is the sum of the kernels' durations in PyTorch's profiler, as the median of five rounds of calls.
"""

import argparse
import os
import statistics
from collections.abc import Callable

import torch

import jitfuse

os.environ["JITFUSE_STRICT"] = "1"

SOURCE = """
def layer(x, weight, bias):
    return torch._C._nn.gelu(torch._C._nn.linear(x, weight, bias))

def epilogue(y, bias):
    return torch._C._nn.gelu(y + bias)
"""


def device_work(call: Callable[[], object], calls: int = 20, rounds: int = 5) -> tuple[float, float]:
    """Microseconds and kernels for each call."""
    for _ in range(3):
        call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(calls * rounds):
            call()
        torch.cuda.synchronize()
    times = [event.device_time for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    each = len(times) // rounds
    return statistics.median(sum(times[at * each : (at + 1) * each]) for at in range(rounds)) / calls, each / calls


def compare(rows: int, width: int, dtype: torch.dtype) -> None:
    unit = torch.jit.CompilationUnit(SOURCE)
    x, weight, bias = (
        torch.randn(shape, device="cuda", dtype=dtype) for shape in [(rows, width), (width, width), (width,)]
    )
    weight /= width**0.5
    exact = torch.nn.functional.gelu(torch.nn.functional.linear(x.double(), weight.double(), bias.double()))
    torch.testing.assert_close(unit.layer(x, weight, bias), exact.to(dtype))
    ours, kernels = device_work(lambda: unit.layer(x, weight, bias))
    theirs, _ = device_work(lambda: unit.epilogue(x @ weight.t(), bias))
    print(f"| {rows} | {width} | {theirs:.2f} | {ours:.2f} ({kernels:.0f}) | {theirs / ours:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", default="float16", choices=["float16", "bfloat16", "float32", "float64"])
    parser.add_argument("--rows", type=int, nargs="+", default=[16, 64, 256])
    parser.add_argument("--widths", type=int, nargs="+", default=[256, 512, 1024])
    options = parser.parse_args()
    jitfuse.enable()
    print("| rows | width | cuBLAS and a kernel | jitfuse | speed-up |\n|--:|--:|--:|--:|--:|")
    for rows in options.rows:
        for width in options.widths:
            compare(rows, width, getattr(torch, options.dtype))


if __name__ == "__main__":
    main()
