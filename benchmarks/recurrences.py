"""Recurrent layers over long sequences, without gradients: microseconds for a step of eager's cuDNN and of jitfuse.

    python benchmarks/recurrences.py

Both have PyTorch's default settings, under which cuDNN rounds float32 to TF32. A step includes the input's matmul.
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable

import torch

import jitfuse

os.environ["JITFUSE_STRICT"] = "1"


class Outputs(torch.nn.Module):
    def __init__(self, layer: torch.nn.LSTM) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.layer(x)[0]
        return outputs


def microseconds(model: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> float:
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(4):
            model(x)
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 4)
    return statistics.median(times) * 1e6 / len(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128, 256, 512])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("measuring needs a GPU")
    jitfuse.enable()
    torch.set_grad_enabled(False)
    ratios = []
    for dtype, width, batch in itertools.product([torch.float32, torch.float16], options.widths, options.batches):
        model = Outputs(torch.nn.LSTM(width, width)).to("cuda", dtype)
        scripted, x = torch.jit.script(model), torch.randn(options.steps, batch, width, device="cuda", dtype=dtype)
        torch.testing.assert_close(scripted(x), model(x), rtol=0, atol=2e-3)
        eager, ours = microseconds(model, x), microseconds(scripted, x)
        ratios.append(eager / ours)
        print(f"{dtype}, width {width}, batch {batch}: cuDNN {eager:.2f}, jitfuse {ours:.2f}")
    print(f"{statistics.geometric_mean(ratios):.2f}x in the geometric mean, and {min(ratios):.2f}x at the worst")


if __name__ == "__main__":
    main()
