"""Gradients equal eager's, at the edges too, and take few kernels."""

import math

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager, derivatives, leaves_of
from harness import DEVICE, Program, expression, make, statements

F64, BF16 = torch.float64, torch.bfloat16
EDGES = [
    0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    3.0,
    -3.0,
    6.0,
    2.5,
    20.0,
    100.0,
    -100.0,
    800.0,
    -800.0,
    math.inf,
    -math.inf,
    math.nan,
]


def table(*rows):
    return torch.tensor(rows, dtype=F64, device=DEVICE)


def each_of(*texts, parameters):
    """One program with its own inputs for each expression, so that all share a few kernels."""
    names = [[f"{name}{at}" for name in parameters] for at in range(len(texts))]
    lines = [text.format(*own).replace("F.", "torch.nn.functional.") for text, own in zip(texts, names, strict=True)]
    return expression(f"[{', '.join(lines)}]", ", ".join(name for own in names for name in own))


UNARY = [
    "F.relu({0}); F.relu6({0}); F.hardtanh({0}); F.hardsigmoid({0}); F.hardswish({0}); F.leaky_relu({0}, 0.1)",
    "F.hardshrink({0}); F.softshrink({0}); F.threshold({0}, 1.0, 2.0); F.elu({0}); F.celu({0}, 2.0); F.selu({0})",
    "F.silu({0}); F.softplus({0}); F.logsigmoid({0}); torch.sigmoid({0}); torch.tanh({0}); F.mish({0})",
    "F.gelu({0}); F.gelu({0}, approximate='tanh'); torch.abs({0}); torch.sinc({0}); torch.logit({0}); torch.sqrt({0})",
    "torch.clamp({0}, -1.0, 3.0); torch.clamp_min({0}, 0.0); torch.clamp_max({0}, 0.5); torch.sign({0}); {0}.round()",
    "{0} ** 0.0; {0} ** 0.5; {0} ** 2.0; {0} ** 3.0; {0} ** -1.0; {0} ** -2.0; {0} ** 2.5; 0.0 ** {0}",
]


@pytest.mark.parametrize("texts", UNARY)
def test_unary_edges(texts):
    texts = texts.split("; ")
    program = each_of(*texts, parameters="x")
    assert_gradients_match_eager(program, tuple(table(*EDGES) for _ in texts), order=1)


@pytest.mark.parametrize(
    "names", ["maximum minimum fmax fmin clamp_min clamp_max", "pow xlogy atan2 logaddexp copysign div"]
)
def test_binary_edges(names):
    values = table(0.0, 1.0, -1.0, 2.0, 900.0, math.nan)
    pairs = [*torch.cartesian_prod(values, values).t().contiguous()]
    program = each_of(*(f"torch.{name}({{0}}, {{1}})" for name in names.split()), parameters="ab")
    assert_gradients_match_eager(program, tuple(each.clone() for _ in names.split() for each in pairs), order=1)


def test_clamp_between_tensors_that_tie_cross_or_are_nan():
    values = table(0.0, 1.0, 2.0, math.nan)
    triples = [each.clone() for each in torch.cartesian_prod(values, values, values).t().contiguous()]
    assert_gradients_match_eager(expression("x.clamp(low, high)", "x, low, high"), tuple(triples), order=1)


def test_16_bit_elements_that_equal_a_rounded_bound():
    """0.3 rounds up and 0.7 down. Whether an operator rounds its bound decides on which side these lie."""
    texts = "F.hardtanh({0}, 0.3, 0.7); F.threshold({0}, 0.3, 2.0); F.softshrink({0}, 0.3); F.hardshrink({0}, 0.3)"
    texts = [*texts.split("; "), "{0}.clamp(0.3, 0.7)"]
    bounds = tuple(table(0.3, 0.7, -0.3).to(BF16) for _ in texts)
    assert_gradients_match_eager(each_of(*texts, parameters="x"), bounds, order=1)


def test_bessel_edges():
    """Most of them have no derivative before torch 2.16, and are then constant factors."""
    names = "bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1 i1 i1e"
    texts = [f"torch.special.{name}({{0}}) * ({{0}} + 1)" for name in names.split()]
    edges = tuple(table(0.0, 0.5, -2.0, 3.0, math.nan).float() for _ in texts)
    assert_gradients_match_eager(each_of(*texts, parameters="x"), edges, order=1)


@pytest.mark.parametrize(
    "texts",
    [
        ("{0}.amax(1)", "{0}.max(1)[0]", "{0}.min()", "{0}.prod(1)", "torch.max_pool1d({0}[None], [2], [1], [1])"),
        ("{0}.norm(2, 1)", "{0}.norm(1, 1)", "{0}.norm(3, 1)", "{0}.norm(float('inf'), 1)", "{0}.std(1)"),
    ],
)
def test_ties_and_zeros_in_reductions(texts):
    rows = [[0, 0, 0, 0], [2, 2, -2, 1], [0, 3, 1, 3], [0, 0, 5, -2], [4, 4, 4, 4]]
    assert_gradients_match_eager(each_of(*texts, parameters="x"), tuple(table(*rows) for _ in texts), order=1)


def test_an_extreme_of_rounded_values_finds_its_elements():
    program = expression("(x.exp() * y + x).amax(1)", "x, y")
    assert_gradients_match_eager(program, (make(16, 40, dtype=BF16), make(40, dtype=BF16)), order=1)


def test_broadcasting_changes_between_calls():
    shapes = [((4, 6), (6,)), ((4, 6), (4, 1)), ((1, 6), (4, 1)), ((4, 6), ()), ((5, 7), (7,))]
    calls = [(make(*a), make(*b)) for a, b in shapes]
    assert_gradients_match_eager(expression("(x * y).sin()", "x, y"), *calls, order=1)


def test_a_group_norms_second_derivative_reaches_what_eagers_does():
    program = expression("torch.group_norm(x, 2, w, b)", "x, w, b")
    assert_gradients_match_eager(program, (make(2, 4, 3, dtype=F64), make(4, dtype=F64), make(4, dtype=F64)))


def test_fourth_derivative():
    program = expression("torch.softmax(x.tanh() * y, 0) / y.sigmoid()", "x, y")
    assert_gradients_match_eager(program, (make(1, dtype=F64), make(3, dtype=F64)), order=4)


VIEWS = [
    "torch.stack(x.unbind(1)[::-1], 0)",
    "x[1:, ::2] * x[:-1, 1::2]",
    "x.t().reshape(3, -1).flip(1).roll(n, 1)",
    "x.unfold(1, 3, 2).square().sum(-1) + x.diagonal(1)[:, None]",
    "torch.nn.functional.avg_pool2d(x[None], [3, 3], [2, 1], [1, 1]).repeat(2, 1, 2).repeat_interleave(2, 1)",
    "torch.nn.functional.unfold(x[None, None], [2, 2], [2, 2], [1, 1])",
    "torch.constant_pad_nd(x, [2, -1, -1, 1], 3.0) * x[n, n]",
]


@pytest.mark.parametrize("text", VIEWS)
def test_views_need_no_atomics(text):
    calls = [(make(4, 6, dtype=F64), 1), (make(5, 6, dtype=F64), 2)]
    program = expression(f"({text}).sin()", "x, n: int")
    assert_gradients_match_eager(program, *calls, order=1)
    report = jitfuse.explain(program.scripted, calls[0][0].requires_grad_(), calls[0][1])
    assert len(report.kernels) > 1 and not any("atomic_add" in each.source for each in report.kernels)


@pytest.mark.parametrize(
    "text",
    [
        "y = x * 2; y[1] = w; y[:, 2:].mul_(3); return y.sin()",
        "y = torch.zeros_like(x); y[0] = w.exp(); y[1] = (y[0] + 1).sin() * x[1]; return y",
        "y = x.exp().clone(); y.copy_(w); return y * y",
        "y = x + w; y.view(-1)[::2].zero_(); return y.relu_()",
    ],
)
def test_writes(text):
    assert_gradients_match_eager(statements(text, "x, w"), (make(3, 4, dtype=F64), make(4, dtype=F64)))


def test_a_recurrence_stays_fused():
    program = Program("""
        def f(x, decay):
            out = torch.zeros_like(x)
            state = torch.zeros_like(x[0])
            for t in range(x.size(0)):
                state = torch.tanh(state * decay[t] + x[t])
                out[t] = state
            return out
    """)
    assert_gradients_match_eager(program, (make(6, 40), make(6, 40)), order=1, launches=(1, 2))


def test_a_long_chain_is_not_computed_again_from_its_start():
    program = statements("x = x + (x.tanh() - x.sigmoid()) * 0.03; " * 36 + "return x")
    assert_gradients_match_eager(program, make(1, dtype=F64), order=1, launches=(1, 1))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("torch.nn.functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1] * y", [(8, 64), (8, 32)]),
        ("torch.softmax(x * y, -1)", [(96, 64), (96, 64)]),
        ("torch.layer_norm(x + y, [64])", [(96, 64), (96, 64)]),
    ],
)
def test_backward_is_one_kernel(text, shapes):
    arguments = tuple(make(*shape, dtype=BF16) for shape in shapes)
    assert_gradients_match_eager(expression(text, "x, y"), arguments, order=1, launches=(1, 1))


def test_cross_entropy_needs_no_scatter():
    program = expression("torch.nn.functional.cross_entropy(x.float().tanh(), t, ignore_index=2)", "x, t")
    labels = torch.tensor([0, 2, 30, 7], device=DEVICE)
    assert_gradients_match_eager(program, (make(4, 31, dtype=BF16), labels), order=1, launches=(2, 1))


@pytest.mark.cuts
def test_what_has_no_derivative_in_eager_raises_its_error():
    result = expression("torch.igamma(x.exp(), x.abs()) * 2").scripted(make(4).requires_grad_())
    with pytest.raises(NotImplementedError, match="igamma"):
        result.sum().backward()


def test_a_norms_gradient_does_not_read_its_rounded_result():
    x = make(64, 3, dtype=BF16).requires_grad_()
    weights, program = make(64, 3, dtype=BF16), expression("torch.layer_norm(x, [3])")
    (got,) = torch.autograd.grad(program.scripted(x), x, weights)
    (want,) = torch.autograd.grad(program.eager(x.double()), x, weights.double())
    torch.testing.assert_close(got, want)


def test_a_cache_that_begins_empty_has_gradients():
    program = expression("torch.cat([torch.zeros(0, device=x.device), x.sin()], -1).square()")
    assert_gradients_match_eager(program, make(3, 4))


@pytest.mark.parametrize(
    "text",
    [
        "q = x * y; return torch.cat([q[:, :4].sin(), q[:, 4:]], -1)",
        "return torch.cat([x.sin(), y[3:]]).square()",
        "return torch.cat([x.cos().t()[:, :0], y.t()], 1).square()",
        "a, b = torch.tensor_split(x * y, [0], 1); return b.tanh()",
        "z = torch.zeros_like(x); rest = z[3:]; z.copy_(x); return torch.cat([y.sin(), rest]).square()",
    ],
)
def test_the_empty_rest_of_a_slice_ends_no_plan(text):
    assert_gradients_match_eager(statements(text, "x, y"), (make(3, 4), make(3, 4)), order=1)


@pytest.mark.cuts
@pytest.mark.parametrize("use", ["rest", "rest.t()", "rest.sum() + y", "torch.cat([rest[:, :], y])"])
def test_another_use_of_an_empty_view_has_eagers_history(use):
    program = statements(f"rest = x.sin()[3:]; return {use}, y.cos()", "x, y")
    given = leaves_of((make(3, 4), make(3, 4)))
    got, want = (next(derivatives(f(*given), given, 1))[0] for f in (program.scripted, program.eager))
    torch.testing.assert_close(got, want)
    assert jitfuse.counters()["launches"] > 0


@pytest.mark.parametrize("base", ["c", "c * 2"])
def test_an_empty_view_gets_a_history_by_a_write_to_its_base(base):
    program = statements(f"z = {base}; rest = z[3:]; z[1] = x[0] * 2; return rest, z.sin()", "x, c")
    x, c = make(3, 4).requires_grad_(), make(3, 4)
    got, want = (torch.autograd.grad(f(x, c.clone())[0].sum(), x) for f in (program.scripted, program.eager))
    torch.testing.assert_close(got, want)
    assert jitfuse.counters()["launches"] > 0


@pytest.mark.parametrize(("axis", "lengths"), [(0, (4, 1, 1)), (1, (1, 3, 1)), (2, (1, 1, 5)), (-1, ())])
def test_weight_norm(axis, lengths):
    program = expression(f"torch._weight_norm(v, g, {axis}).sin()", "v, g")
    assert_gradients_match_eager(program, (make(4, 3, 5, dtype=F64), make(*lengths, dtype=F64)), order=1)
