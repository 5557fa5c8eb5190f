"""How the time to plan a program grows with its length.

    ulimit -s 262144; python benchmarks/planning.py

TorchScript's own passes overflow a usual stack on long chains. Without a GPU, the emulator runs the kernels.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch

import jitfuse

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Each gives the statements of one step, which has ten nodes besides constants.
SHAPES: dict[str, Callable[[int], list[str]]] = {
    "chain": lambda i: ["x = torch.sin(x * 0.9 + y) - torch.tanh(x) * 0.1", "x = (x * y).clamp(-2, 2).abs().neg()"],
    "fan": lambda i: [f"results.append(torch.sin(x * {i}.5 + y) - torch.tanh(x + {i}.25) * (y - {i}.75).abs())"],
    "norms": lambda i: [
        "x = (x - x.mean(1, keepdim=True)) * torch.rsqrt(x.var(1, keepdim=True) + 0.1)",
        "x = (x + y).softmax(1).sin().neg()",
    ],
    "writes": lambda i: [f"x[{i % 64}].mul_(0.9).add_(torch.sin(x[{(i + 7) % 64}] * y[{i % 61}]).abs().neg())"],
}


def source(shape: str, nodes: int) -> str:
    lines = ["results: List[Tensor] = []"]
    for step in range(nodes // 10):
        lines += SHAPES[shape](step)
    return "def f(x, y):\n" + "".join(f"    {line}\n" for line in [*lines, "return x, results"])


def seconds(function: Any) -> float:
    x, y = torch.randn(2, 64, 32, device=DEVICE).clone().unbind()
    start = time.perf_counter()
    function(x, y)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(text: str) -> tuple[float, float, int]:
    """The first call, and a call that is planned anew but finds its kernels compiled."""
    function = torch.jit.CompilationUnit(text).f
    first = seconds(function)
    jitfuse.reset_counters()
    with torch.no_grad():  # plans are kept for each grad mode
        planning = seconds(function)
    counters = jitfuse.counters()
    if counters["plans"] == 0 or counters["kernels_compiled"] > 0 or counters["fallbacks"] > 0:
        raise RuntimeError(f"the second call did more or less than plan: {counters}")
    return first, planning, counters["launches"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    jitfuse.enable(emulate=DEVICE == "cpu")
    print("program   nodes  first call  planning  launches")
    for shape in options.only:
        for nodes in options.nodes:
            first, planning, launches = measure(source(shape, nodes))
            print(f"{shape:7} {nodes:7} {first:9.2f} s {planning:7.3f} s {launches:9}", flush=True)


if __name__ == "__main__":
    main()
