"""What each reduction means. Sizes are small: the schedules have tests of their own."""

import math

import pytest
import torch

from changing_calls import functional, sweep, with_special_values
from harness import DEVICE, DTYPES, FLOATS, assert_matches_eager, make, statements

EXPRESSIONS = [
    "x.sum()",
    "x.sum([0, -1], keepdim=True)",
    "x.sum(1, dtype=torch.float64)",
    "x.nansum(-1)",
    "x.mean()",
    "x.mean([1, 2])",
    "x.prod(0)",
    "x.amax([0, 2])",
    "x.amin()",
    "torch.aminmax(x, dim=1, keepdim=True)",
    "x.max()",
    "x.max(-1)",
    "x.min(0, keepdim=True)",
    "x.argmax()",
    "x.argmin(1)",
    "(x > 3).any(1)",
    "(x > -3).all([0, 2], keepdim=True)",
    "x.relu().count_nonzero(2)",
    "x.var()",
    "x.std([0, 2], unbiased=False, keepdim=True)",
    "torch.var(x, 1, correction=2.5)",
    "torch.norm(x, dim=1)",
    "torch.linalg.vector_norm(x, float('inf'), [0, 1])",
    "x.logsumexp([1, 2])",
    "x.cumsum(1)",
]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_changing_shapes_and_layouts(text):
    sweep(
        functional(text),
        make(3, 4, 5),
        with_special_values(7, 6, 3, share=0.1),
        make(5, 3, 4).permute(2, 0, 1),
        make(4, 1, 3),
        make(3, 0, 2),
    )


@pytest.mark.parametrize(
    "text",
    [
        "x.sum(None), x.sum(torch.jit.annotate(list[int], [])), x.prod(), x.mean(None, True)",
        "x.any(), x.all(), x.max(), x.min(), x.count_nonzero(), x.argmin(keepdim=True)",
        "torch.aminmax(x)",
        "torch.var_mean(x), torch.std_mean(x, False), torch.std(x, correction=None, keepdim=True)",
        "torch.norm(x), x.norm(1), torch.linalg.norm(x), torch.linalg.vector_norm(x, dtype=torch.float64)",
    ],
)
def test_without_axes(text):
    sweep(functional(text), make(4, 5), make(6, 3), make(), launches=None)


def test_an_empty_list_names_no_axis_for_any_and_all():
    sweep(functional("x.any(torch.jit.annotate(list[int], []))"), make(4, 5).relu())


def test_a_tensor_without_axes_accepts_one():
    text = "x.sum(n), x.max(n), x.argmin(n), x.cumsum(n), x.logsumexp(n), x.any(n), x.var(n), x.softmax(n)"
    sweep(functional(text, "x, n: int"), *((make(), n) for n in (0, -1, 1)), launches=None)


def test_the_axis_and_keepdim_may_change():
    program = functional("x.sum(n, keep)", "x, n: int, keep: bool")
    sweep(program, *((make(3, 3), n, keep) for n in (0, -1, 2) for keep in (False, True)))


@pytest.mark.parametrize(
    "text",
    [
        "x.sum(1), x.prod(1), x.any(1), x.all(1), x.count_nonzero(1)",
        "x.max(1), x.min(1)",
        "x.cumsum(1)",
    ],
)
def test_every_dtype(text):
    sweep(functional(text), *(with_special_values(40, 3, dtype=dtype) for dtype in DTYPES), launches=None)


def test_moments_in_every_floating_dtype():
    program = functional("x.mean(1), torch.var_mean(x, 1), x.norm(2, 1), x.logsumexp(1)")
    sweep(program, *(make(5, 70, dtype=dtype) for dtype in FLOATS))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "float16"])
def test_the_input_is_converted_before_it_is_summed(dtype):
    sweep(functional(f"x.sum(1, dtype=torch.{dtype})"), make(6, 50).abs() * 9, make(6, 50, dtype=torch.int64))


def test_sixteen_bit_sums_accumulate_in_float32():
    sweep(functional("x.sum(), x.mean()"), torch.ones(3000, dtype=torch.bfloat16, device=DEVICE))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int64])
def test_the_first_of_ties_wins(dtype):
    """NaN beats every number, and the two zeros are equal."""
    values = [-0.0, 0.0, -1, 1] + ([math.inf, -math.inf, math.nan, -math.nan] if dtype in FLOATS else [-128, 127])
    rows = torch.cartesian_prod(*[torch.tensor(values)] * 3).to(DEVICE, dtype)
    sweep(functional("x.argmax(1), x.argmin(1)"), rows, make(4, 300).round().clamp(-2, 2).to(dtype))


def test_variance_does_not_cancel():
    x = torch.randn(6, 500, device=DEVICE) + 1e4
    scripted = assert_matches_eager(functional("x.var(1)"), x)
    torch.testing.assert_close(scripted(x), x.double().var(1).float(), rtol=1e-3, atol=0)


def test_the_correction_may_change():
    program = functional("torch.var(x, 1, correction=n)", "x, n: int")
    sweep(program, *((make(3, 4), n) for n in (0, 1, 4, 7, -2)))


def test_orders_of_norms():
    program = functional("torch.linalg.vector_norm(x, p, 1)", "x, p: float")
    x = with_special_values(30, 4)
    sweep(program, *((x, p) for p in (2.0, 1.0, 0.0, 3.0, 0.5, -1.0, math.inf, -math.inf)))
    sweep(program, (make(3, 1) * 1e30, 2.0))


@pytest.mark.cuts
def test_norms_of_singular_values_stay_with_aten():
    assert_matches_eager(functional("torch.linalg.norm(x, 2)"), make(4, 5), launches=0)
    sweep(functional("torch.linalg.norm(x, 1)"), make(5))
    sweep(functional("torch.linalg.norm(x, 'fro'), torch.frobenius_norm(x, [0, 1])"), make(4, 5))


def test_logsumexp_of_infinite_rows_and_of_integers():
    rows = torch.tensor([[-math.inf] * 2, [math.inf, 1], [math.inf, -math.inf], [1e4, 1e4]], device=DEVICE)
    sweep(functional("x.logsumexp(1)"), rows, make(3, 4, dtype=torch.int32))


def test_dot():
    sweep(functional("x.dot(y)", "x, y"), *((make(n), make(m)) for n, m in [(5, 5), (9, 9), (5, 6), (5, 1), (0, 0)]))


@pytest.mark.parametrize("negated", ["-x", "0 - x", "x * -1", "(~x) + 1"])
def test_extremes_of_negated_integers(negated):
    """For sm_90, ptxas can lose a sign when it joins two of these comparisons."""
    program = statements(f"y = {negated}; return y, y.amin(1), y.amax(1)")
    assert_matches_eager(program, make(50, 4, dtype=torch.int32), launches=None)
