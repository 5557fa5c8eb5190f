"""Convolutions that cuDNN runs together with their bias, a residual and a ReLU."""

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager
from harness import DEVICE, assert_matches_eager, deterministic, expression, make, statements

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="they are used on sm_90"
)

CONVOLUTION = "torch.conv2d(x, w, b, 1, 2)"


def layer(dtype=torch.bfloat16):
    """So few channels do not suit our kernels."""
    shapes = [(8, 8, 64, 64), (16, 8, 5, 5), (8, 16, 64, 64)]
    x, w, z = ((make(*each, dtype=dtype) / 8).to(memory_format=torch.channels_last) for each in shapes)
    return x, w, make(16, dtype=dtype) / 8, z


@pytest.mark.parametrize("text", [f"y = {CONVOLUTION}", f"y = z + {CONVOLUTION}", f"y = {CONVOLUTION}; y += z"])
def test_one_step_does_all_and_keeps_special_values(text):
    x, w, b, z = layer()
    x[0, 0, 0, 0], x[1, 1, 9, 9], z[2, 3, 4, 5], b[7] = torch.nan, torch.inf, torch.nan, -torch.inf
    torch.full_like(z, torch.nan)  # which the result's memory may now hold
    assert_matches_eager(statements(f"{text}; return y.relu_()", "x, w, b, z"), *[(x, w, b, z)] * 3, launches=0)
    assert jitfuse.library_steps() == 3


@pytest.mark.parametrize(
    "text",
    [
        "y.relu(), y",
        "y.clamp_min(1)",
        "(y + z.contiguous()[:, :, :1]).relu()",
        "(y + z + z).relu()",
        "(y + z.float()).relu()",
        "(y + z).half().to(y.dtype).relu()",
        "(y + z).relu(), (y + z).relu() > 0.5",
        "torch.max_pool2d(y.relu(), 2)",
    ],
)
def test_other_math_has_a_kernel(text):
    assert_matches_eager(statements(f"y = {CONVOLUTION}; return {text}", "x, w, b, z"), layer(), launches=None)


def test_so_has_float16():
    assert_matches_eager(expression(f"{CONVOLUTION}.relu()", "x, w, b, z"), layer(torch.float16), launches=1)


def test_deterministic_algorithms_do_without():
    program, call = expression(f"{CONVOLUTION}.relu()", "x, w, b, z"), layer()
    assert_matches_eager(program, call, launches=0)
    with deterministic():
        assert_matches_eager(program, call, launches=1)


def test_training_saves_only_its_result():
    program, (x, w, b, z) = expression(f"({CONVOLUTION} + z).relu()", "x, w, b, z"), layer()
    b[::2], b[1::2] = 8, -8  # so that no rounding decides a mask
    assert_gradients_match_eager(program, (x, w, b, z), order=1, launches=(0,))
