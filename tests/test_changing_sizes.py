"""Sizes that data gives, and sizes that change from call to call."""

import random

import pytest
import torch
from torch.testing import assert_close

import jitfuse
from gradients import leaf
from harness import DEVICE, assert_same, assert_same_effects, counting, expression, make, refused, statements


def reads_in(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    names = [each.name for each in profile.function_events]
    assert "aten::nonzero" not in names
    return names.count("aten::item")


@pytest.mark.parametrize(
    "text",
    [
        "m = x[:, 0].sin() > 0; return x[m].exp(), (x * 2)[m].sum(0), m.nonzero()",
        "m = x > 0.5; return x[m] * 2, torch.masked_select(x.cos(), m), m.nonzero()",
        "return x[:, x[0] > 0].tanh()",
        "return x[torch.where(x[:, 1] < 0)[0]] + 1",
        "m = x > 0; y = x.cos(); y[m] = x[m].log(); return y",
        "return x.repeat_interleave((x[:, 0].abs() * 2).long(), dim=0) * 2",
    ],
)
def test_a_count_costs_one_read(text):
    program = statements(text)
    for x in (make(9, 4), make(30, 5), -make(4, 3).abs() - 1, make(4, 3).abs() + 1, make(17, 6)):
        assert_same(program.scripted, program.eager, x)
    assert reads_in(lambda: program.scripted(x)) == 1
    x.requires_grad_()
    leaves = torch.utils._pytree.tree_leaves
    assert_close(*(torch.autograd.grad(leaves(f(x))[0].sin().sum(), x) for f in (program.scripted, program.eager)))


def test_a_mask_that_is_written_to_is_counted_again():
    program = statements("m = x > 0; a = x[m]; m[:3] = False; return a, x[m]")
    for _ in range(3):
        assert_same(program.scripted, program.eager, make(12))


def test_a_masked_write_to_an_argument():
    program = statements("m = x > 0; x[m] = x[m].cumsum(0); return x * 2")
    for _ in range(3):
        assert_same_effects(program.scripted, program.eager, make(5, 6))


def test_a_negative_count_of_repeats_raises():
    program = expression("torch.repeat_interleave(x - 1)")
    assert_same(program.scripted, program.eager, torch.tensor([3, 1, 4], device=DEVICE))
    if DEVICE == "cpu":  # on a GPU, eager's own error is an assertion that ends the process
        with refused():
            program.scripted(torch.tensor([4, 0, 4]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_singular_matrix_raises(dtype):
    program = expression("torch.linalg.inv(x * 2)")
    assert_same(program.scripted, program.eager, make(5, 3, 3, dtype=dtype))
    with refused():
        program.scripted(torch.ones(5, 3, 3, device=DEVICE, dtype=dtype))


@pytest.mark.cuts
def test_aten_solves_a_nearly_singular_system_of_float64():
    program, x = expression("torch.linalg.solve(x, y) * 2", "x, y"), make(5, 3, 3, dtype=torch.float64)
    assert_same(program.scripted, program.eager, x, x[:, 0])
    assert jitfuse.cuts() == 0
    x[2, 2] = x[2, 0] + x[2, 1] + 1e-9
    assert_same(program.scripted, program.eager, x, x[:, 0])
    assert jitfuse.cuts() == 1


def test_a_loop_over_classes_reuses_one_body():
    def f(scores):
        kept = []
        for label in range(scores.size(1)):
            own = scores[:, label]
            own = own[own > 0]
            kept.append(own.topk(min(4, own.size(0)))[0] + label)
        return torch.cat(kept)

    scripted = torch.jit.script(f)
    with counting() as counted:
        assert_same(scripted, f, make(40, 30))
    assert counted["plans"] <= 4


def compilations(program, warm, later):
    for call in warm:
        assert_same(program.scripted, program.eager, *call)
    with counting() as counted:
        for call in later:
            assert_same(program.scripted, program.eager, *call)
    return counted["plans"] + counted["kernels_compiled"] + counted["cache_hits"]


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect"])
def test_other_widths_of_padding_compile_nothing(mode):
    program = expression(f"torch.nn.functional.pad(x, [a, b], {mode!r}).sin()", "x, a: int, b: int")
    calls = [(leaf(3, 9), a, b) for a, b in ((1, 2), (3, 0), (0, 0), (7, 8), (0, 5))]
    assert compilations(program, calls[:3], calls[3:]) == 0
    assert jitfuse.counters()["plans"] == 1
    for call in [*calls, (leaf(3, 9), -2, 3), (leaf(3, 9), 4, -1)]:
        assert_close(*(torch.autograd.grad(f(*call).sum(), call[0]) for f in (program.scripted, program.eager)))


@pytest.mark.parametrize("widths", [(1, 2, 0, 3), (0, 1, 2, 0)])
def test_padding_that_adds_nothing_keeps_the_order_of_the_axes(widths):
    program = expression("torch.constant_pad_nd(x.t(), [n, -1], 2.0)", "x, n: int")
    for n in widths:
        assert_same(program.scripted, program.eager, make(6, 4), n)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_other_scale_factors_make_no_plan(mode):
    program = expression(f"torch.nn.functional.interpolate(x, scale_factor=s, mode={mode!r})", "x, s: float")
    for scale in (1.3, 0.55, 1.7, 2.9, 0.31, 3.0):
        assert_same(program.scripted, program.eager, make(2, 3, 20, 17), scale)
    assert jitfuse.counters()["plans"] == 1


def test_a_box_is_pasted_anywhere_by_the_same_math():
    program = statements(
        "y = x.sin(); y[top : top + p.size(0), left : left + p.size(1)] = p; return y * y", "x, p, top: int, left: int"
    )
    draw, plans = random.Random(1).randint, 0
    for _ in range(30):
        height, width = draw(2, 9), draw(2, 8)
        call = leaf(9, 9), leaf(height, width), draw(0, 9 - height), draw(0, 9 - width)
        with counting() as counted:
            results = [f(*call) for f in (program.scripted, program.eager)]
        plans += counted["plans"]
        assert_close(*((y, torch.autograd.grad(y.sum(), call[:2])) for y in results))
    assert plans == 2


@pytest.mark.parametrize("text", ["x.t() @ x", "x.t().contiguous()", "(x * 2).t().softmax(1)", "x[1:].sum(0)"])
def test_a_small_kernel_serves_a_round_size_too(text):
    calls = [(make(rows, 48),) for rows in (201, 203, 207, 208, 216, 224)]
    assert compilations(expression(text), calls[:3], calls[3:]) == 0
