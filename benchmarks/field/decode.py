"""`llama_decode` in the C++ host of examples/host, at one length of its cache and as that grows.

python benchmarks/field/decode.py build/host/decode        # docs/cpp.md says how to build it
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from run import models_of


class Saved(torch.nn.Module):
    def __init__(self, call: list[torch.Tensor]) -> None:
        super().__init__()
        self.call = call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("host")
    parser.add_argument("--tokens", type=int, default=200)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    _, model, calls, _ = models_of(str(Path(__file__).with_name("serving.py")))["llama_decode"](device, device == "cpu")
    library = subprocess.check_output([sys.executable, "-m", "jitfuse", "library-path"], text=True).strip()
    fused = {"LD_PRELOAD": library, "JITFUSE_EMULATE": str(int(device == "cpu")), "JITFUSE_STRICT": "1"}
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/decoder.pt")
        torch.jit.script(Saved(list(calls[0]))).save(f"{folder}/call.pt")
        command = [options.host, f"{folder}/decoder.pt", f"{folder}/call.pt", device, str(options.tokens)]
        subprocess.run(command, env=os.environ | fused | {"JITFUSE_REPORT": "1"}, check=True)


if __name__ == "__main__":
    main()
