"""Operators that read their neighbours: shifts, padding, windows, pooling and resizing."""

import math

import pytest
import torch

from changing_calls import channels_last, functional, sweep, with_special_values
from harness import DTYPES, FLOATS, assert_matches_eager, make

MOVES = [
    "x.roll(1, 0)",
    "x.roll([-2, 9, 1], [2, 1, -1])",
    "x.roll(5)",
    "x.roll(1, 1) + x.roll(-1, 1) - 2 * x",
    "x.flip([0, -1])",
    "x.fliplr() - x.flipud()",
    "x.repeat(2, 1, 3, 2)",
    "x.tile([2, 0])[..., :1].sum() + x.tile([3])",
    "x.tril()",
    "x.triu(-1)",
    "F.pad(x, [1, 2])",
    "F.pad(x, [-1, 2, 3, -2, 0, 1], value=1.5)",
    "F.pad(x, [-2, -2])",
    "F.pad(x, [2, 3, 1, 0], 'reflect')",
    "F.pad(x, [-1, 2], 'reflect')",
    "F.pad(x, [2, 0, -1, 7], 'replicate')",
    "F.pad(x, [2, 3, 0, 1], 'circular')",
    "F.pad(x, [-1, 1], 'circular')",
    "x.unfold(2, 3, 2) * 2",
    "(x * 2).unfold(1, 2, 1) + 1",
    "F.unfold(x, 2)",
    "F.unfold(x[None], [2, 3], [2, 1], [1, 2], [1, 2])",
]


@pytest.mark.parametrize("text", MOVES)
def test_changing_shapes_and_layouts(text):
    shapes = [(3, 4, 5), (2, 7, 9), (2, 2, 3), (1, 5, 4), (0, 4, 5)]
    sweep(functional(text), *(make(*shape) for shape in shapes), make(6, 3, 5).permute(1, 2, 0))


def test_every_dtype():
    program = functional("F.pad(x.roll(1, 0).flip(1), [1, 1], value=1.0).repeat(2, 1).tril(2)")
    sweep(program, *(with_special_values(4, 5, dtype=dtype) for dtype in DTYPES))


@pytest.mark.parametrize("text", ["x.roll(n, 1)", "x.triu(n)", "x.repeat(n, 1)", "F.pad(x, [n, 0])"])
def test_the_amount_may_change(text):
    sweep(functional(text, "x, n: int"), *((make(4, 5), n) for n in (2, 3, 0, -1, 7, -12)))


def test_padding_nothing_gives_the_fill():
    sweep(functional("torch.constant_pad_nd(x, [1, 2], 7)"), make(3, 0), make(3, 1, dtype=torch.int8))


def test_padding_three_axes():
    text = ", ".join(f"F.pad(x, [1, 0, 2, 1, 0, 2], '{mode}')" for mode in ("reflect", "replicate", "circular"))
    sweep(functional(text), make(2, 2, 3, 4, 5), channels_last(make(2, 2, 3, 4, 5)), launches=None)


def test_a_reshape_that_copied_windows_may_later_view_them():
    sweep(functional("x.sin().unfold(0, 3, 2).reshape(3, -1)"), make(9), make(7), make(5))


def test_windows_are_a_view():
    sweep(functional("x.sin().unfold(0, 3, 2)"), make(7, 2), make(3, 4), make(2, 4))


@pytest.mark.parametrize("text", ["torch.linalg.cross(x, y)", "torch.cross(x, y, 0)"])
def test_cross(text):
    shapes = [((3, 3), (3, 3)), ((5, 3), (5, 3)), ((3, 4), (3, 4)), ((5, 3), (1, 3)), ((3, 3), (1, 1))]
    calls = [(make(*a), make(*b)) for a, b in shapes]
    others = [(make(3, 3, dtype=dtype), make(3, 3, dtype=dtype)) for dtype in (torch.int8, torch.float64)]
    sweep(functional(text, "x, y"), *calls, *others)


@pytest.mark.filterwarnings("ignore:Using torch.cross")
def test_cross_takes_the_first_axis_of_three():
    sweep(functional("torch.cross(x, x.sin())"), make(4, 3), make(3, 3), make(3, 4), make(4, 4))


def images():
    shapes = [(2, 4, 6, 8), (3, 4, 7, 5), (2, 4, 11, 10), (2, 4, 2, 3), (0, 4, 6, 8)]
    return [*(make(*shape) for shape in shapes), channels_last(make(2, 8, 6, 4))]


@pytest.mark.parametrize(
    "text",
    [
        "F.max_pool2d(x, 2)",
        "F.max_pool2d(x, [3, 2], [2, 1], 1, ceil_mode=True)",
        "F.max_pool2d(x, 3, 2, 1, 2)",
        "F.avg_pool2d(x, 3, 2, 1)",
        "F.avg_pool2d(x, [3, 2], 2, 1, True)",
        "F.avg_pool2d(x, 3, 2, [1, 0], True, False)",
        "F.avg_pool2d(x, 2, divisor_override=3)",
        "F.adaptive_avg_pool2d(x, 1)",
        "F.adaptive_avg_pool2d(x, [3, 4])",
        "F.pixel_shuffle(x, 2)",
        "F.pixel_unshuffle(x, 2)",
        "F.interpolate(x, scale_factor=2.0)",
        "F.interpolate(x, scale_factor=[1.5, 3.0])",
        "F.interpolate(x, size=[12, 7])",
        "F.interpolate(x, size=[4, 16], mode='nearest-exact')",
    ],
)
def test_images(text):
    calls = [x for x in images() if x.numel() or "adaptive" not in text]
    sweep(functional(text), *calls)


@pytest.mark.parametrize(
    "text",
    [
        "F.max_pool1d(x[0, 0], 3, 2, 1)",
        "F.max_pool3d(x, [1, 2, 3], None, [0, 1, 1], ceil_mode=True)",
        "F.avg_pool1d(x[0, 0], 4, 3, 2, True, False)",
        "F.avg_pool3d(x, 3, 2, 1, True)",
        "F.adaptive_avg_pool1d(x[0, 0], 3)",
        "F.adaptive_avg_pool3d(x, [2, 1, 9])",
        "F.interpolate(x[0, 0], scale_factor=0.5)",
        "F.interpolate(x, scale_factor=3.0, mode='nearest-exact')",
        "F.local_response_norm(x[0], 3)",
    ],
)
def test_one_and_three_axes(text):
    sweep(functional(text), make(2, 3, 4, 5, 6), make(2, 2, 5, 4, 7), make(2, 2, 2, 4, 7))


@pytest.mark.parametrize(
    "text",
    [
        "F.max_pool1d(x[0], 2, 1, 0, 2, return_indices=True)",
        "F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)",
        "F.max_pool3d(x, 2, return_indices=True)",
        "F.adaptive_max_pool2d(x, [3, 4], return_indices=True)",
    ],
)
def test_indices_of_ties_and_nan(text):
    special = with_special_values(2, 4, 7, 8, share=0.6)
    ties = make(2, 4, 6, 9).round().clamp(-1, 1)
    sweep(functional(text), special, ties, torch.full_like(ties, -math.inf))
    sweep(functional(text), special.double(), launches=None)


def test_pooling_in_every_floating_dtype():
    program = functional("F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1)")
    sweep(program, *(with_special_values(2, 3, 7, 6, dtype=dtype, share=0.05) for dtype in FLOATS), launches=None)


def test_upsampling_rounds_as_eager_does():
    """In float32, 41 * (1 / 41) is less than 1."""
    program = functional("F.interpolate(x, size=n)", "x, n: int")
    sweep(program, *((make(2, 2, 3), 3 * factor) for factor in (3, 41, 7)))


def test_other_interpolations_stay_with_aten():
    assert_matches_eager(functional("F.interpolate(x.sin(), scale_factor=2.0, mode='bilinear')"), make(2, 3, 4, 5))
    assert_matches_eager(functional("F.interpolate(x.sin(), scale_factor=1.7)"), make(2, 3, 4, 5))


def test_a_border_whose_index_is_bounded_only_step_by_step():
    program = functional("F.pad(x, [1, -1, 2, 0], 'replicate')")
    assert_matches_eager(program, make(3, 4, 8, dtype=torch.int8)[:, 1:])
