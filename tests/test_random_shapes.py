"""One function meets shapes and layouts of every kind, so that a schedule that lacks a guard shows.

Values are small whole numbers, so that every result is exact. `--programs N` tries more shapes.
"""

import math
import random

import pytest
import torch

import jitfuse
from harness import DEVICE, describe, expression

LARGEST = 1 << 22 if DEVICE == "cuda" else 1 << 15


def random_matrix(rng, dtype):
    total = math.exp(rng.uniform(3, math.log(LARGEST)))
    width = math.exp(rng.uniform(0.7, math.log(total / 2)))
    rows, cols = (
        max(2, int(size) // grain * grain) for size in (total / width, width) for grain in [rng.choice([1, 8])]
    )
    skip, margin = rng.choice([0, 0, 0, 1, 8]), rng.choice([0, 0, 0, 3, 8])
    memory = torch.randint(-3, 4, (rows * (cols + margin) + skip,), device=DEVICE).to(dtype)
    matrix = memory[skip:].view(rows, cols + margin)[:, :cols]
    return matrix.t() if rng.random() < 0.3 else matrix


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        "x.sum(1), x.argmax(1)",
        "x.sum(0), x.amin(0)",
        "(x * x[0]).sum() + 1, x.amax()",
        "x - x.amax(1, keepdim=True), (x == x.amax(1, keepdim=True)).sum(1)",
        "x * x[:1] + x.sum(0), x.sum(0)",
        "x.cumsum(1), x.cumsum(0)",
        "x.t().contiguous() + x[:, 0], x.roll(1, 1) - x.flip(0)",
    ],
)
def test_changing_shapes(request, text, dtype):
    rng, program = random.Random(text), expression(text)
    for _ in range(max(1, request.config.getoption("--programs") // 10)):
        x = random_matrix(rng, dtype)
        got, want = program.scripted(x), program.eager(x)
        context = f"shape {x.shape}, strides {x.stride()}, offset {x.storage_offset()}"
        assert describe(got, x) == describe(want, x), context
        assert all(map(torch.equal, got, want)), context
    assert jitfuse.counters()["launches"] > 0
    assert jitfuse.counters()["fallbacks"] == 0
