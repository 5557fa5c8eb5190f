"""Under `torch.use_deterministic_algorithms`, scatters still fuse, and the order of their terms does not show."""

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager
from harness import (
    DEVICE,
    FLOATS,
    assert_effects_match_eager,
    assert_matches_eager,
    deterministic,
    expression,
    make,
    name_of,
)

SUMS = [
    "x.index_add(0, i, y * 2) + 1",
    "x.scatter_add(0, torch.stack([i, i // 2, i * 0], 1), y)",
    "x.index_put([i, i % 3], y[:, 0], True)",
    "x.scatter_reduce(0, i[:, None].expand_as(y), y, 'mean', include_self=False)",
    "torch.zeros_like(x).index_add_(0, i, y.sin())",
]


def terms(dtype, count=200):
    return make(7, 3, dtype=dtype), make(count, 3, dtype=dtype), torch.randint(6, (count,), device=DEVICE)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [*((text, torch.float32) for text in SUMS), *((SUMS[0], each) for each in FLOATS if each != torch.float32)],
)
def test_a_sum_has_the_same_bits_in_any_order(text, dtype):
    program, (x, y, i) = expression(text, "x, y, i"), terms(dtype)
    want = program.eager(x.double(), y.double(), i).to(dtype)
    order = torch.randperm(len(i), device=DEVICE)
    with deterministic():
        got = program.scripted(x, y, i)
        assert torch.equal(got, program.scripted(x, y[order], i[order]))
    torch.testing.assert_close(got, want)
    assert jitfuse.counters()["launches"] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_each_place_has_its_own_scale_and_special_values(dtype):
    x, y, _ = terms(dtype, 60)
    i, limits = torch.arange(60, device=DEVICE) % 6, torch.finfo(dtype)
    x[:3], x[6] = 0, -0.0
    y[0::6] *= limits.tiny
    y[1::6] *= limits.max / 256
    y[2::6] = 0
    y[3, 0], y[4, 0], y[5, 0], y[3, 1], y[9, 1] = torch.inf, -torch.inf, torch.nan, torch.inf, -torch.inf
    program = expression("x.index_add(0, i, y)", "x, y, i")
    with deterministic():
        got = program.scripted(x, y, i)
    got, x, y, i = (each.cpu() for each in (got, x, y, i))  # a GPU's atomic additions flush tiny numbers
    want, scale = program.eager(x, y, i), program.eager(x.abs(), y.abs(), i).nan_to_num(1, 1).clamp(min=limits.tiny)
    torch.testing.assert_close(got / scale, want / scale, rtol=0, atol=4 * limits.eps, equal_nan=True)
    assert got[6].signbit().all()


def test_gradients_of_gathers_are_fused():
    program = expression("x.sin().index_select(0, i).cos()", "x, i")
    with deterministic():
        assert_gradients_match_eager(program, (make(4, 3), torch.tensor([1, 1, 0], device=DEVICE)))


def test_backward_follows_the_mode_of_its_own_time():
    x, y, i = terms(torch.float32)
    order = torch.randperm(len(i), device=DEVICE)
    scripted = expression("x[i] * 3", "x, i").scripted
    results = [scripted(x.requires_grad_(), each) for each in (i, i, i[order])]
    torch.autograd.grad(results[0], x, y)
    with deterministic():
        assert torch.equal(*torch.autograd.grad(results[1], x, y), *torch.autograd.grad(results[2], x, y[order]))


def test_integers_need_nothing_more():
    with deterministic():
        assert_matches_eager(expression(SUMS[0], "x, y, i"), terms(torch.int32), launches=3)


@pytest.mark.cuts
def test_aten_updates_an_argument():
    program = expression("x.index_add_(0, i, y * 2) + 1", "x, y, i")
    with deterministic():
        assert_effects_match_eager(program, terms(torch.float32, 8), launches=2, cuts=1)
