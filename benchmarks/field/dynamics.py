"""Molecular dynamics of `mace_forces` in the C++ host of examples/host, which knows nothing of jitfuse.

    python benchmarks/field/dynamics.py build/host/dynamics        # docs/cpp.md says how to build it

A run without jitfuse takes far longer, so it makes a tenth of the steps. Memory is the host process's, and the device's.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from run import models_of
from torch import Tensor


class Box(torch.nn.Module):
    """The energy of a periodic box, whose pairs it finds anew in each call.

    Random weights would let the atoms collapse, so a spring holds each near its start.
    """

    def __init__(self, model: torch.nn.Module, frame: dict[str, Tensor]) -> None:
        super().__init__()
        self.model = model
        for name in ("positions", "node_attrs", "cell", "batch", "ptr"):
            self.register_buffer(name, frame[name])
        self.register_buffer("masses", 1 + 15.0 * frame["kinds"][:, None])
        self.length = float(frame["cell"][0, 0])

    def forward(self, positions: Tensor) -> Tensor:
        apart = positions.detach()[None] - positions.detach()[:, None]
        images = -(apart / self.length).round()
        distances = (apart + images * self.length).square().sum(-1)
        pairs = ((distances < 25.0) & (distances > 0)).nonzero().t()
        images = images[pairs[0], pairs[1]]
        frame = {"positions": positions, "node_attrs": self.node_attrs, "cell": self.cell, "batch": self.batch}
        frame.update({"ptr": self.ptr, "edge_index": pairs, "unit_shifts": images, "shifts": images * self.length})
        energy = self.model(frame, compute_force=False)["interaction_energy"]
        assert energy is not None
        return energy.sum() + 5 * (positions - self.positions).square().sum()


def simulate(command: list[str], variables: dict[str, str]) -> None:
    """Prints a line for each that the host does, and then the kernels that were compiled."""
    environment = os.environ | variables | {"JITFUSE_REPORT": "1", "JITFUSE_NO_CACHE": "1", "JITFUSE_STRICT": "1"}
    with subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as host:
        assert host.stdout and host.stderr
        first, began = None, time.perf_counter()
        for line in host.stdout:
            step, total, kinetic = map(float, line.split())
            first = total if first is None else first
            resident = int(Path(f"/proc/{host.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
            free, whole = torch.cuda.mem_get_info() if torch.cuda.is_available() else (0, 0)
            print(
                f"step {step:6.0f} at {time.perf_counter() - began:5.1f} s: drift {total - first:+.3e}, "
                f"kinetic {kinetic:.3e}; {resident / 1e6:.0f} MB, and {(whole - free) / 1e6:.0f} MB on the device"
            )
        log = host.stderr.read()
    print(*re.findall(r"(?:plans|kernels_compiled|fallbacks): \d+", log), sep=", ")
    if host.returncode != 0:
        sys.exit(log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("host")
    parser.add_argument("--steps", type=int, default=10000)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    _, model, calls, _ = models_of(str(Path(__file__).with_name("molecules.py")))["mace_forces"]("cpu", device == "cpu")
    library = subprocess.check_output([sys.executable, "-m", "jitfuse", "library-path"], text=True).strip()
    fused = {"LD_PRELOAD": library, "JITFUSE_EMULATE": str(int(device == "cpu"))}
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/box.pt"
        torch.jit.script(Box(model, calls[0])).save(path)
        for name, steps, variables in [("on", 10, fused), ("on", options.steps, fused), ("off", options.steps // 10, {})]:
            print(f"jitfuse {name}, {steps} steps")
            simulate([options.host, path, device, str(steps)], variables)


if __name__ == "__main__":
    main()
