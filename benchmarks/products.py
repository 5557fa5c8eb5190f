"""A linear layer with bias and GELU: what jitfuse chooses, against cuBLAS and then a fused kernel.

    python benchmarks/products.py --json benchmarks/results/products-h100.json
    python benchmarks/products.py --dtypes float32 --rows 1 8 32 --widths 1024 4096
    python benchmarks/products.py --plot benchmarks/results/products-h100.json docs/products.png    # needs matplotlib

Each side is recorded into a CUDA graph several times over, so the times are the device's, with the gaps between its
kernels. Training is forward and all three gradients. Workers compile side by side, then measure one at a time.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import jitfuse

os.environ["JITFUSE_STRICT"] = "1"

DTYPES = ["float16", "bfloat16", "float32", "float64"]
ROWS = [1, 7, 64, 333, 2048, 65536]
WIDTHS = [16, 100, 256, 1023, 1024, 4096]
PASSES = ["forward", "training"]
WORKERS = 14
SOURCE = """
def layer(x, weight, bias):
    return torch._C._nn.gelu(torch._C._nn.linear(x, weight, bias))

def epilogue(y, bias):
    return torch._C._nn.gelu(y + bias)
"""

Point = tuple[str, int, int, str]
Row = dict[str, Any]
Side = Callable[[], list[torch.Tensor]]


def sides(point: Point, unit: Any) -> dict[str, Side]:
    dtype, rows, width, kind = point
    shapes = [(rows, width), (width, width), (width,), (rows, width)]
    *leaves, seed = (torch.randn(shape, device="cuda", dtype=getattr(torch, dtype)) for shape in shapes)
    x, weight, bias = (each.requires_grad_(kind == "training") for each in leaves)
    weight.data /= width**0.5

    def side(forward: Callable[[], torch.Tensor]) -> Side:
        return lambda: list(torch.autograd.grad(forward(), leaves, seed)) if kind == "training" else [forward()]

    return {
        "jitfuse": side(lambda: unit.layer(x, weight, bias)),
        "cublas": side(lambda: unit.epilogue(x @ weight.t(), bias)),
    }


def distance(both: dict[str, Side]) -> float:
    pairs = zip(both["jitfuse"](), both["cublas"](), strict=True)
    return max(float((ours - theirs).float().norm() / theirs.float().norm()) for ours, theirs in pairs)


def microseconds(side: Side, repeats: int) -> float:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(repeats):
        side()
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(5 if repeats > 1 else 3)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events)) * 1000 / repeats)


def work(points: list[Point], barrier: Any, turn: Any) -> list[Row]:
    jitfuse.enable()
    torch.cuda.set_stream(torch.cuda.Stream())
    units = {point: torch.jit.CompilationUnit(SOURCE) for point in points}
    errors = {}
    try:
        for point in points:
            errors[point] = distance(sides(point, units[point]))
            torch.cuda.empty_cache()
    finally:
        barrier.wait()
    rows = []
    with turn:
        for point in points:
            repeats = 1 if point[1] * point[2] ** 2 > 1 << 33 else 16
            times = {name: microseconds(side, repeats) for name, side in sides(point, units[point]).items()}
            right = errors[point] < 4 * torch.finfo(getattr(torch, point[0])).eps ** 0.75
            rows.append(dict(zip(("dtype", "rows", "width", "pass"), point, strict=True)) | times | {"right": right})
            torch.cuda.empty_cache()
    return rows


def speed_up(row: Row) -> float:
    return float(row["cublas"] / row["jitfuse"])


def report(rows: list[Row]) -> None:
    for dtype, kind in itertools.product(DTYPES, PASSES):
        if own := [row for row in rows if (row["dtype"], row["pass"]) == (dtype, kind)]:
            worst = min(own, key=speed_up)
            mean = statistics.geometric_mean(map(speed_up, own))
            print(f"{dtype} {kind}: {mean:.2f}x; worst {speed_up(worst):.2f}x at {worst['rows']} by {worst['width']}")
    ratios = list(map(speed_up, rows))
    print(
        f"{statistics.geometric_mean(ratios):.2f}x over {len(rows)} points; {sum(r < 0.95 for r in ratios)} under 0.95x"
    )


def plot(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 4, figsize=(13, 5.6), sharex=True, sharey=True, layout="constrained")
    for axis, (kind, dtype) in zip(axes.flat, itertools.product(PASSES, DTYPES), strict=True):
        for width in sorted({row["width"] for row in rows}):
            own = [row for row in rows if (row["dtype"], row["pass"], row["width"]) == (dtype, kind, width)]
            axis.plot([row["rows"] for row in own], list(map(speed_up, own)), marker=".", label=f"width {width}")
        axis.axhline(1, color="black", linewidth=0.8)
        axis.set(title=f"{dtype}, {kind}", xscale="log", yscale="log")
        axis.set_yticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
        axis.grid(alpha=0.3)
    axes[0, 0].legend(fontsize=8)
    figure.supxlabel("rows")
    figure.supylabel("speed over cuBLAS and a fused kernel")
    figure.savefig(path, dpi=80)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES, choices=DTYPES)
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS)
    parser.add_argument("--json", type=Path, help="write every figure here")
    parser.add_argument("--plot", nargs=2, type=Path, metavar=("JSON", "IMAGE"), help="draw an earlier run")
    options = parser.parse_args()
    if options.plot:
        plot(json.loads(options.plot[0].read_text()), options.plot[1])
        return 0
    if not torch.cuda.is_available():
        parser.error("measuring needs a GPU")
    points = sorted(itertools.product(options.dtypes, options.rows, options.widths, PASSES), key=lambda p: p[1] * p[2])
    # The largest go to one worker, so that they do not all take their memory at once.
    large = [point for point in points if point[1] * point[2] > 1 << 27]
    small = points[: len(points) - len(large)]
    shares = [share for share in (large, *(small[at::WORKERS] for at in range(WORKERS))) if share]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(shares)) as pool:
        barrier, turn = manager.Barrier(len(shares)), manager.Lock()
        found = pool.starmap(work, [(share, barrier, turn) for share in shares], chunksize=1)
    rows = sorted(itertools.chain(*found), key=lambda row: (row["dtype"], row["pass"], row["width"], row["rows"]))
    if options.json:
        options.json.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    report(rows)
    return int(not all(row["right"] for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
