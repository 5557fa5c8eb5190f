"""Narrow layers that follow each other are one kernel."""

import itertools

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager
from harness import assert_matches_eager, counting, expression, make, name_of, statements


def perceptron(widths, dtype=torch.float32):
    """A program of `x, w, b`, and the last two."""
    text = "x"
    for at in range(len(widths) - 1):
        text = f"torch._C._nn.linear({text}{'.tanh()' * (at > 0)}, w[{at}], b[{at}])"
    w = [make(b, a, dtype=dtype) / a**0.5 / 2 for a, b in itertools.pairwise(widths)]
    return expression(text, "x, w: List[Tensor], b: List[Tensor]"), w, [make(len(each), dtype=dtype) / 4 for each in w]


@pytest.mark.parametrize(
    ("widths", "dtype"),
    [
        ((24, 32, 32, 8), torch.float32),
        ((3, 40, 40, 1), torch.float32),
        ((72, 128, 64, 3), torch.float16),
        ((13, 50, 27, 10), torch.bfloat16),
    ],
    ids=str,
)
def test_a_perceptron_is_one_kernel_for_any_rows(widths, dtype):
    program, w, b = perceptron(widths, dtype)
    assert_matches_eager(program, *((make(rows, widths[0], dtype=dtype), w, b) for rows in (150, 67)))
    with counting() as counted:
        assert_matches_eager(program, *((make(rows, widths[0], dtype=dtype), w, b) for rows in (2, 64, 257)))
    assert counted["plans"] == counted["kernels_compiled"] == counted["cache_hits"] == 0


@pytest.mark.parametrize(
    "text",
    [
        "h = (x @ u).relu(); return (h @ v).sin() * h + x",
        "h = (x @ u).relu(); g = (h @ v).sin(); return h, (g + x) @ u, g",
        "h = x @ u; return (h[..., :24].sigmoid() * h[..., 8:]) @ v[:24]",
        "h = (x @ u).tanh(); h = (h @ u + x).tanh(); h = (h @ u + x).tanh(); return (h @ u).relu()",
        "return ((x @ u.t()).sigmoid() * x[..., :1]) @ v.t()",
    ],
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
def test_a_layer_may_read_any_earlier_one(text, dtype):
    call = make(3, 30, 32, dtype=dtype), *(make(32, 32, dtype=dtype) / 8 for _ in range(2))
    assert_matches_eager(statements(text, "x, u, v"), call)


@pytest.mark.parametrize(
    "text",
    [
        "(x @ u).relu().flip(0) @ u",
        "(x @ u).relu().t() @ x",
        "(x @ u).relu().flip(1) @ u",
        "x[:, :32] @ (x @ u).relu()[:32]",
    ],
)
def test_a_layer_that_needs_other_elements_has_its_own_kernel(text):
    assert_matches_eager(expression(text, "x, u"), (make(100, 32), make(32, 32) / 8), launches=2)


@pytest.mark.parametrize("between", ["h.flip(0)", "h - h.mean(0)", "h.softmax(1)", "h.cumsum(0) / 48"])
def test_a_chain_waits_for_the_one_before(between):
    text = f"h = (x @ u).relu() @ u; h = {between}; h = (h @ u).relu() @ u; return (h.flip(0) @ u).relu() @ u"
    assert_matches_eager(statements(text, "x, u"), (make(48, 32), make(32, 32) / 8), launches=None)


def test_a_chain_reads_before_a_later_write():
    program = statements("y = (x @ u).relu() @ u; x.copy_(z.flip(0)); return y, (x @ u).relu() @ u", "x, u, z")
    assert_matches_eager(program, (make(48, 32), make(32, 32) / 8, make(48, 32)), launches=None)


def test_much_math_between_layers_keeps_them_apart():
    program = expression("(x @ u).abs().add(1).lgamma().digamma().atan().sinh() @ u", "x, u")
    assert_matches_eager(program, (make(100, 64) + 9, make(64, 64).abs() / 8), launches=None)
    assert jitfuse.counters()["launches"] > 1


def test_special_values_pass_through_three_products():
    x, u, v = make(40, 24), make(24, 32).abs() / 8, make(32, 8).abs() / 8
    x[0, 3], x[17, 5], x[18, 20], x[33, 0] = torch.inf, -torch.inf, torch.nan, torch.finfo(torch.float32).min
    u[0], u[3, 0], v[7, 1] = u[0] / 64, 1, torch.inf
    assert_matches_eager(expression("(x @ u * 2) @ v", "x, u, v"), (x.abs().copysign(x[:, :1]), u, v))


def test_derivatives_are_chains_too():
    program, w, b = perceptron((24, 32, 32, 4))
    x = make(70, 24).requires_grad_()
    assert_gradients_match_eager(program, (x.detach(), w, b))
    y = program.scripted(x, w, b)
    with counting() as counted:
        torch.autograd.grad(y, x, torch.ones_like(y))
    assert counted["launches"] == 1


@pytest.mark.parametrize(
    ("limit", "launches"),
    [({"verify": True}, 1), ({"max_blocks": 2}, 1), ({"max_threads": 64}, 1), ({"max_arch": 86}, 1)],
)
def test_under_other_settings(limit, launches):
    program, w, b = perceptron((24, 32, 32, 8), torch.float16)
    with jitfuse.configured(**limit):
        assert_matches_eager(program, (make(200, 24, dtype=torch.float16), w, b), launches=launches)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
def test_many_rows(dtype):
    program, w, b = perceptron((32, 64, 64, 64, 4), dtype)
    assert_matches_eager(program, (make(300001, 32, dtype=dtype), w, b))


@pytest.mark.parametrize("pieces", ["[(x @ u).tanh(), x]", "[x, (x @ u).tanh()]"])
def test_a_layer_reads_an_earlier_one_through_a_concatenation(pieces):
    call = make(40, 24), make(24, 24) / 8, make(48, 24) / 8
    assert_matches_eager(expression(f"torch.cat({pieces}, 1) @ v", "x, u, v"), call)
