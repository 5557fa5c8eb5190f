"""Operators that ATen composes of others. OpInfo has their values; this has the calls that need their guards."""

import math

import pytest
import torch

from changing_calls import channels_last, functional, sweep, with_special_values
from harness import DEVICE, make

ONE_TENSOR = [
    "x.diag(1)",
    "x.diag(-3)",
    "x.diag_embed(-1, 0, 2)",
    "x.diagflat(2)",
    "x.trace()",
    "x.rot90()",
    "x.rot90(-1, [1, 0]) + x.rot90(1)",
    "x.repeat_interleave(3)",
    "x.repeat_interleave(2, 0, output_size=8)",
    "torch.fft.fftshift(x) - torch.fft.ifftshift(x, [0])",
    "torch.atleast_3d(x) * 2, x.t().ravel()",
    "[part * 2 for part in x.hsplit(2)]",
    "[part * 2 for part in x.vsplit([1, 3])]",
    "x.diff(2)",
    "torch.trapezoid(x, dx=0.5)",
    "torch.cumulative_trapezoid(x, dim=0)",
    "x.renorm(1, 0, 4.0)",
    "x.nanmean(-1)",
    "x.sum_to_size([1, 6]) * 2",
    "torch.linalg.matrix_norm(x, -1)",
]

TWO_TENSORS = [
    "torch.hstack([x, y])",
    "torch.vstack([x, y, x])",
    "torch.dstack([x, y])",
    "torch.column_stack([x, y])",
    "torch.block_diag(x, y, x)",
    "torch.cartesian_prod(x.flatten(), y.flatten())",
    "x.diff(1, 0, y)",
    "torch.trapezoid(x, y)",
    "torch.dist(x, y, 3)",
    "torch.cdist(x, y)",
    "torch.isclose(x, y, 0.5, 0.1)",
    "torch.isin(x.round(), y.round())",
    "F.triplet_margin_loss(x, y, x * y, swap=True)",
    "F.cosine_embedding_loss(x, y, x.sum(-1).sign(), reduction='none')",
]


@pytest.mark.parametrize("text", ONE_TENSOR)
@pytest.mark.cuts
def test_changing_shapes(text):
    shapes = [(4, 6), (7, 2), (5, 5), (4, 3), (1, 6), (0, 6), (6,)]
    sweep(functional(text), *(make(*shape) for shape in shapes), make(6, 4).t(), launches=None)


@pytest.mark.parametrize("text", TWO_TENSORS)
def test_pairs_of_shapes(text):
    pairs = [((4, 6), (4, 6)), ((3, 5), (3, 5)), ((4, 6), (3, 6)), ((4, 6), (4, 5)), ((5,), (5,)), ((5,), (4,))]
    sweep(functional(text, "x, y"), *((make(*x), make(*y)) for x, y in pairs), launches=None)


@pytest.mark.parametrize("text", ["x.rot90(n)", "x.repeat_interleave(n, 1)", "x.diff(n)", "x.diag(n)"])
def test_the_amount_may_change(text):
    sweep(functional(text, "x, n: int"), *((make(4, 5), n) for n in (2, 3, 6, 1, 0, -1)))


@pytest.mark.parametrize("text", ["torch.bucketize(x, y)", "torch.searchsorted(y, x, side='right')"])
def test_bisection_at_every_length(text):
    """The sequences are not sorted and hold NaN, so only the same steps give the same places."""
    calls = [(with_special_values(40), with_special_values(length)) for length in (5, 7, 8, 4, 1000, 1, 0)]
    sweep(functional(text, "x, y"), *calls)


def test_isclose_of_special_values():
    x = torch.tensor([0.0, 1.0, 1.001, math.inf, -math.inf, math.nan], device=DEVICE)
    program = functional("torch.isclose(x, y, 1e-3), torch.isclose(x, y, equal_nan=True)", "x, y")
    sweep(program, *((x.to(dtype).expand(6, 6), x.to(dtype)[:, None]) for dtype in (torch.float32, torch.float16)))


def test_channel_shuffle():
    calls = make(2, 6, 3), make(2, 9, 3), make(2, 7, 3), channels_last(make(2, 6, 3, 4))
    sweep(functional("F.channel_shuffle(x, 3)"), *calls)


def test_multi_margin_loss():
    program = functional("F.multi_margin_loss(x, y, 2, 0.5, w)", "x, y, w")
    sizes = [(4, 5, 4, 5), (6, 3, 6, 3), (4, 5, 3, 5), (4, 5, 4, 6)]
    calls = [(make(n, c), torch.randint(3, (labels,), device=DEVICE), make(weights)) for n, c, labels, weights in sizes]
    sweep(program, *calls, launches=None)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("how", ["size=[5, 9]", "scale_factor=1.7", "scale_factor=0.5"])
def test_bilinear_resizing(how, corners):
    program = functional(f"F.interpolate(x, {how}, mode='bilinear', align_corners={corners})")
    sweep(program, make(2, 3, 4, 6), make(2, 3, 10, 7), make(1, 2, 5, 9), channels_last(make(2, 3, 30, 3)))


def test_indices_of_dilated_windows_avoid_the_padding():
    program = functional("F.max_pool1d_with_indices(x, 3, 1, 1, 2)")
    sweep(program, with_special_values(3, 9, share=0.6), torch.full((2, 7), -math.inf, device=DEVICE))
