"""Bandwidth of softmax, layer norm, row sums and column sums against the width of a row, beside Inductor.

    python benchmarks/sweep.py --json sweep.json        measure; needs a GPU
    python benchmarks/sweep.py --plot sweep.json out.png

Each input has at least 256 MiB. Inductor compiles each point for its exact shape. Workers compile side by side, then
measure one at a time. Exits 1 if jitfuse falls back or is wrong.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import warnings
from collections.abc import Callable
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import jitfuse

WIDTHS = [3, 4, 7, 8, 16, 33, 64, 100, 128, 255, 512, 768, 1023, 1024, 2048, 4096, 5001, 8192, 16384, 32768]
WIDTHS += [50257, 65536, 131071, 262144]
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
INPUT_BYTES = 1 << 28

Point = tuple[str, str, int]
Row = dict[str, Any]


def softmax(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.softmax(x, 1)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, [x.size(1)], weight, bias)


def row_sum(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x.sum(1)


def column_sum(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x.sum(0)


PROGRAMS = {function.__name__: function for function in (softmax, layer_norm, row_sum, column_sum)}


def inputs(dtype: str, width: int) -> list[Tensor]:
    rows = -(-INPUT_BYTES // (width * DTYPES[dtype].itemsize))
    return [torch.randn(shape, device="cuda", dtype=DTYPES[dtype]) for shape in ((rows, width), (width,), (width,))]


def microseconds(function: Callable[..., Tensor], arguments: list[Tensor]) -> float:
    steps, times = 10, []
    for _ in range(5):
        start, end = torch.Event("cuda", enable_timing=True), torch.Event("cuda", enable_timing=True)
        function(*arguments)  # it keeps the GPU busy while the host gets ahead
        start.record()
        for _ in range(steps):
            function(*arguments)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / steps)
    return statistics.median(times)


def prepare(point: Point, backends: list[str]) -> dict[str, Callable[..., Tensor]]:
    name, dtype, width = point
    arguments, compiled = inputs(dtype, width), {}
    if "inductor" in backends:
        compiled["inductor"] = torch.compile(PROGRAMS[name], dynamic=False, fullgraph=True)
    unit = torch.jit.script(PROGRAMS[name])
    compiled["jitfuse"] = torch._C._create_function_from_graph(name, unit.graph.copy())  # with plans of its own
    for function in compiled.values():
        function(*arguments)
    return compiled


def measure(point: Point, compiled: dict[str, Callable[..., Tensor]]) -> Row:
    name, dtype, width = point
    arguments = inputs(dtype, width)
    jitfuse.reset_counters()
    result = compiled["jitfuse"](*arguments)
    counters = jitfuse.counters()
    # ATen's own kernels are slow on millions of narrow rows, so only a column sum is checked whole.
    rows = len(arguments[0]) if name == "column_sum" else max(1, (1 << 22) // width)
    part = [arguments[0][-rows:], *arguments[1:]]
    exact = PROGRAMS[name](*(t.double() for t in part))
    ours, eager = (result if name == "column_sum" else result[-rows:]), PROGRAMS[name](*part)
    error, eager_error = (float((t - exact).norm() / exact.norm()) for t in (ours, eager))
    right = error <= max(3 * eager_error, 1e-6) and (counters["launches"], counters["fallbacks"]) == (1, 0)
    moved = arguments[0].nbytes + result.nbytes
    speeds = {backend: round(moved / microseconds(f, arguments) / 1e6, 3) for backend, f in compiled.items()}
    return {"program": name, "dtype": dtype, "width": width, "right": right, **speeds}


def work(points: list[Point], backends: list[str], compiled_all: Barrier, gpu: Lock, results: Any) -> None:
    warnings.simplefilter("ignore")
    torch._dynamo.config.recompile_limit = len(points) + 1
    torch.set_grad_enabled(False)
    jitfuse.enable()
    try:
        compiled = [prepare(point, backends) for point in points]
    except BaseException:
        compiled_all.abort()
        raise
    torch.cuda.empty_cache()
    compiled_all.wait()
    with gpu:
        results.extend([measure(*pair) for pair in zip(points, compiled, strict=True)])
        torch.cuda.empty_cache()


def run(points: list[Point], backends: list[str]) -> list[Row]:
    os.environ.update(JITFUSE_STRICT="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    context = multiprocessing.get_context("spawn")
    count = min(len(points), max(1, (os.cpu_count() or 2) - 1))
    with context.Manager() as manager:
        shared = (backends, context.Barrier(count), context.Lock(), manager.list())
        workers = [context.Process(target=work, args=(points[i::count], *shared)) for i in range(count)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return sorted(shared[-1], key=lambda row: points.index((row["program"], row["dtype"], row["width"])))


def report(rows: list[Row]) -> None:
    series = list(dict.fromkeys((row["program"], row["dtype"]) for row in rows))
    print("TB/s, jitfuse/Inductor\n width" + "".join(f"{name[:7] + ' ' + dtype[:3]:>12}" for name, dtype in series))
    for width in dict.fromkeys(row["width"] for row in rows):
        cells = [
            f"{row['jitfuse']:.2f}/{row.get('inductor', 0):.2f}{'' if row['right'] else '!'}"
            for row in rows
            if row["width"] == width
        ]
        print(f"{width:>6}" + "".join(f"{cell:>12}" for cell in cells))
    ratios = {(r["program"], r["dtype"], r["width"]): r["jitfuse"] / r["inductor"] for r in rows if "inductor" in r}
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(f"{statistics.geometric_mean(ratios.values()):.2f}x Inductor; worst {ratios[worst]:.2f}x at {worst}")


def plot(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 4, figsize=(13, 5.6), sharex=True, sharey=True, layout="constrained")
    for axis, (dtype, name) in zip(axes.flat, itertools.product(DTYPES, PROGRAMS), strict=True):
        own = [row for row in rows if (row["program"], row["dtype"]) == (name, dtype)]
        for backend, label in (("jitfuse", "jitfuse"), ("inductor", "Inductor")):
            axis.plot([row["width"] for row in own], [row[backend] for row in own], marker=".", label=label)
        axis.set(title=f"{name.replace('_', ' ')}, {dtype}", xscale="log", ylim=(0, 3.3))
        axis.grid(alpha=0.3)
    axes[0, 0].legend(loc="lower center")
    figure.supxlabel("width")
    figure.supylabel("TB/s")
    figure.savefig(path, dpi=80)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--backends", default="inductor,jitfuse")
    parser.add_argument("--plot", nargs=2, type=Path, metavar=("JSON", "IMAGE"), help="draw an earlier run")
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.plot[0].read_text()), options.plot[1])
        return 0
    if not torch.cuda.is_available():
        parser.error("measuring needs a GPU")
    points = list(itertools.product(PROGRAMS, DTYPES, WIDTHS))
    rows = run(points, options.backends.split(","))
    if options.json:
        options.json.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    report(rows)
    return int(len(rows) < len(points) or not all(row["right"] for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
