"""What a long-running host cares about.

python benchmarks/production.py soak        a million calls of one model from 8 threads on 8 streams
python benchmarks/production.py first-call  each yardstick function's first call with a warm cache, beside eager's
python benchmarks/production.py unfused     CPU models, and calls that always fall back, with jitfuse on and off
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import jitfuse

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))

import measure
import workloads  # noqa: F401  (it fills WORKLOADS)
from workload import WORKLOADS, Maker

os.environ["JITFUSE_STRICT"] = "1"
warnings.simplefilter("ignore")


class Pooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(64), nn.Linear(64, 64)

    def forward(self, x: Tensor, wanted: Tensor, wrong: Tensor) -> Tensor:
        """It counts its own wrong elements, so that every call is checked without waiting for the device."""
        y = self.linear(self.norm(x)).softmax(0).tanh()
        wrong += (~((y - wanted).abs() < 1e-5)).sum()
        return y


class FirstCall(NamedTuple):
    ms_to_enable: float
    ms: float
    ms_again: float  # of another copy of the function, once the process has loaded all that it needs
    peak_mb: float  # for eager, with one copy of the inputs that it writes
    compilations_and_fallbacks: int


def memory() -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    free, total = torch.cuda.mem_get_info()
    return f"host {resident / 1e6:.0f} MB, device {(total - free) / 1e6:.0f} MB"


def soak(threads: int = 8, rounds: int = 10, calls: int = 12500) -> int:
    torch.set_grad_enabled(False)
    model = Pooling().cuda().requires_grad_(False)
    scripted, streams = torch.jit.script(model), [torch.cuda.Stream() for _ in range(threads)]
    wrong = [torch.zeros((), dtype=torch.int64, device="cuda") for _ in streams]
    inputs = [torch.randn(2 + at * 37 % 500, 64, device="cuda") for at in range(97)]
    cases = [(x, model(x, x, wrong[0].clone())) for x in inputs]
    torch.cuda.synchronize()

    def work(thread: int) -> None:
        with torch.cuda.stream(streams[thread]), torch.no_grad():
            for call in range(calls):
                scripted(*cases[(call * (thread + 1)) % len(cases)], wrong[thread])

    jitfuse.enable()
    with ThreadPoolExecutor(threads) as pool:
        for done in range(1, rounds + 1):
            list(pool.map(work, range(threads)))
            torch.cuda.synchronize()
            print(f"{done * threads * calls} calls: {int(sum(wrong))} wrong, {memory()}", flush=True)
    print(jitfuse.counters(), jitfuse.replays(), "replays")
    return int(bool(sum(wrong)) or jitfuse.counters()["fallbacks"] > 0)


def first_call(name: str, backend: str) -> FirstCall:
    """In a process that has made the inputs, and has done nothing else."""
    work = WORKLOADS[name]
    program, calls = measure.build(work, Maker("cuda", small=False), seed=0)
    runner, twin = (measure.Runner(work, program, backend, "cuda") for _ in range(2))
    twin.seeds = runner.seeds
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    start = time.perf_counter()
    with runner.active():
        enabling = time.perf_counter() - start
        seconds = runner.run(calls, 1)
        peak = torch.cuda.max_memory_allocated() - before
        again = twin.run(calls, 1)
    if backend == "eager":
        peak += sum(t.nbytes for at in work.mutated for t in measure.tensors(calls[0][at]))
    counted = jitfuse.counters()
    return FirstCall(
        enabling * 1e3, seconds * 1e3, again * 1e3, peak / 1e6, counted["kernels_compiled"] + counted["fallbacks"]
    )


def first_calls(*only: str) -> int:
    names = only or [name for name, work in WORKLOADS.items() if work.regime != "model"]
    processes = multiprocessing.get_context("forkserver")
    # Python's first backward would spend seconds on importing the last of these, on either backend.
    processes.set_forkserver_preload(["torch", "jitfuse", "torch.fx.experimental.symbolic_shapes"])

    def each_in_a_new_process(backend: str, jobs: int = 1) -> list[FirstCall]:
        with processes.Pool(jobs, maxtasksperchild=1) as pool:
            return pool.starmap(first_call, [(name, backend) for name in names], chunksize=1)

    with tempfile.TemporaryDirectory() as cache:
        os.environ["JITFUSE_CACHE_DIR"] = cache
        each_in_a_new_process("jitfuse", jobs=6)
        ours, eager = each_in_a_new_process("jitfuse"), each_in_a_new_process("eager")
    print("| workload | ms, eager / jitfuse | ms for a second copy, eager / jitfuse | MB, allowed / jitfuse |")
    print("|---|--:|--:|--:|")
    for name, a, b in zip(names, eager, ours, strict=True):
        times = f"{a.ms:.0f} / {b.ms:.0f} | {a.ms_again:.1f} / {b.ms_again:.1f}"
        print(f"| `{name}` | {times} | {a.peak_mb:.1f} / {b.peak_mb:.1f} |")
    print(f"`enable()` takes {statistics.median(each.ms_to_enable for each in ours):.0f} ms in the median.")
    return int(any(each.compilations_and_fallbacks for each in ours))


def unfused() -> int:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    small = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16))
    deep = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(64, 64), nn.Tanh())))
    images = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    cases: dict[str, tuple[nn.Module, Any]] = {
        "one operator on 16 numbers": (nn.Tanh(), torch.randn(16)),
        "a sparse tensor": (nn.Tanh(), torch.randn(4, 4).to_sparse()),
        "three small layers": (small, torch.randn(4, 16)),
        "sixteen layers": (deep, torch.randn(8, 64)),
        "a convolution": (images, torch.randn(1, 3, 32, 32)),
    }
    print("| model | off | on | ratio |\n|---|--:|--:|--:|")
    for name, (model, x) in cases.items():
        scripts, times = [measure.fresh_script(model.eval(), "cpu") for _ in range(2)], ([], [])
        for _ in range(200):
            for on, scripted in enumerate(scripts):
                (jitfuse.enable if on else jitfuse.disable)()
                start = time.perf_counter()
                for _ in range(50):
                    scripted(x)
                times[on].append((time.perf_counter() - start) / 50 * 1e6)
        off, on = map(statistics.median, times)
        print(f"| {name} | {off:.1f} | {on:.1f} | {on / off:.2f} |")
    return 0


if __name__ == "__main__":
    parts = {"soak": soak, "first-call": first_calls, "unfused": unfused}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--only", nargs="+", default=[], choices=WORKLOADS, metavar="WORKLOAD", help="for first-call")
    options = parser.parse_args()
    sys.exit(first_calls(*options.only) if options.part == "first-call" else parts[options.part]())
