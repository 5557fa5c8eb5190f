"""Runs the yardstick's workloads under JITFUSE_VERIFY, and says what `explain` finds left out of each.

    python benchmarks/verify.py                          on the GPU, or at small sizes in the emulator
    python benchmarks/verify.py --only robot_step --pages folder

Exits 1 if verification raises an alarm.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import torch

import jitfuse

sys.path.insert(0, str(Path(__file__).with_name("yardstick")))

import measure
import workloads  # noqa: F401  (it fills WORKLOADS)
from workload import WORKLOADS, Maker

warnings.simplefilter("ignore")


def check(name: str, device: str, pages: Path | None) -> str:
    program, calls = measure.build(WORKLOADS[name], Maker(device, small=device == "cpu"), seed=0)
    runner, start = measure.Runner(WORKLOADS[name], program, "jitfuse", device), time.perf_counter()
    with jitfuse.configured(strict=True, verify=True):
        for call in calls[:3]:
            runner.results(call)
    seconds = time.perf_counter() - start
    with runner.active():
        report = jitfuse.explain(runner.program, *calls[0], measure=pages is not None and device == "cuda")
    if pages:
        report.write_html(pages / f"{name}.html")
    return "\n  ".join([f"verified in {seconds:.1f} s; {report.summary()}", *map(str, dict.fromkeys(report.left_out))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--pages", type=Path, help="a folder for each workload's page")
    options, alarms = parser.parse_args(), 0
    if options.pages:
        options.pages.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        try:
            print(f"{name}: {check(name, 'cuda' if torch.cuda.is_available() else 'cpu', options.pages)}", flush=True)
        except RuntimeError as error:
            alarms += 1
            print(f"{name}: ALARM {str(error).strip()[-500:]}", flush=True)
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
