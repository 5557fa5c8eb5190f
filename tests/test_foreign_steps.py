"""Operators without a lowering, as library steps."""

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

import jitfuse
from gradients import leaf
from harness import assert_same, assert_same_effects, counting, expression, make, refused, statements

SCALE = [1.0]
CALLS = []


@torch.library.custom_op("jitfuse_tests::scaled", mutates_args=())
def scaled(x: Tensor, shift: float) -> Tensor:
    if x.shape[0] == 13:
        raise ValueError("thirteen is unlucky")
    return x * SCALE[0] + shift


@torch.library.custom_op("jitfuse_tests::halved", mutates_args=())
def halved(x: Tensor) -> Tensor:
    return x[: x.shape[0] // 2].clone()


@torch.library.custom_op("jitfuse_tests::noisy", mutates_args=())
def noisy(x: Tensor) -> Tensor:
    return x + torch.rand_like(x)


@torch.library.custom_op("jitfuse_tests::raw", mutates_args=())
def raw(x: Tensor) -> Tensor:
    """As a kernel does that takes its operand for contiguous and aligned."""
    return x.as_strided([x.numel()], [1]).view(x.shape) + x.data_ptr() % 16


LIBRARY = torch.library.Library("jitfuse_tests", "FRAGMENT")
LIBRARY.define("logged(Tensor x) -> Tensor")
LIBRARY.impl("logged", lambda x: CALLS.append(1) or x + 1, "CompositeExplicitAutograd")


def between_kernels(call):
    return statements(f"y = x.sin(); return ({call}).cos()")


@pytest.mark.parametrize(
    "call",
    [
        "torch.cummax(y, 1)[0] + torch.cummin(y, 0)[1]",
        "torch.logcumsumexp(y, 0)",
        "torch.fft.fft(y).abs()",
        "torch.kthvalue(y, 2)[0]",
        "torch.ops.jitfuse_tests.scaled(y, 0.5)",
    ],
)
def test_one_plan_serves_all_sizes(call):
    program = between_kernels(call)
    with counting() as counted:
        for shape in ((4, 6), (4, 6), (4, 6), (9, 5), (3, 11)):
            assert_same(program.scripted, program.eager, make(*shape))
    assert counted["plans"] == 1 and counted["library_steps"] >= 5


def test_explain_names_the_step():
    report = jitfuse.explain(between_kernels("torch.logcumsumexp(y, 0)").scripted, make(5))
    assert report.left_out == [] and "logcumsumexp" in str(report)


def test_a_custom_operator_runs_in_every_call():
    program = between_kernels("torch.ops.jitfuse_tests.scaled(y, 0.5)")
    for scale in range(6):
        SCALE[0] = scale
        assert_same(program.scripted, program.eager, make(7))
    assert jitfuse.replays() == 0


@pytest.mark.cuts
@pytest.mark.parametrize("call", ["torch.ops.jitfuse_tests.halved(y)", "torch.fft.rfft(y).abs()"])
def test_a_wrong_guess_of_sizes_becomes_a_cut(call, recwarn):
    program = between_kernels(call)
    for length in (8, 8, 8, 12, 20, 8):
        assert_same(program.scripted, program.eager, make(length))
    assert jitfuse.cuts() == 3 and not [each for each in recwarn if "jitfuse" in str(each.message)]


@pytest.mark.cuts
def test_its_error_is_eagers_and_nothing_is_written_twice():
    program = statements("x.add_(1); y = torch.ops.jitfuse_tests.scaled(x * 2, 0.0); x.add_(y); return y")
    program.scripted(make(5))
    x = make(13)
    before = x.clone()
    with pytest.raises(RuntimeError, match="thirteen is unlucky"):
        program.scripted(x)
    assert_close(x, before + 1)


@pytest.mark.cuts
def test_an_operator_that_promises_nothing_runs_once():
    CALLS.clear()
    program = between_kernels("torch.ops.jitfuse_tests.logged(y)")
    program.scripted(make(4))
    assert (len(CALLS), jitfuse.cuts()) == (1, 1)


@pytest.mark.cuts
def test_hidden_random_numbers_are_eagers_from_the_first_call():
    program, x, found = between_kernels("torch.ops.jitfuse_tests.noisy(y)"), make(9), []
    for each in (program.scripted, program.eager):
        torch.manual_seed(1)
        found.append([each(x), each(x)])
    assert_close(*found)


@pytest.mark.cuts
@pytest.mark.parametrize(
    ("call", "argument", "reason"),
    [
        ("torch.unique_consecutive(y)", make, "waits for the device"),
        ("torch.linalg.cholesky(y.square().diag() + torch.eye(5, device=y.device))", make, "waits for the device"),
        ("torch.logcumsumexp(y, 0)", leaf, "a gradient flows"),
    ],
)
def test_what_cannot_be_a_step_is_cut(call, argument, reason):
    program = between_kernels(call)
    assert_same(program.scripted, program.eager, argument(5))
    (left_out,) = jitfuse.explain(program.scripted, argument(5)).left_out
    assert reason in left_out.reason


@pytest.mark.cuts
def test_a_number_that_keeps_changing_makes_no_more_plans():
    program = expression("torch.kthvalue(x.sin(), k)[0].cos()", "x, k: int")
    with counting() as counted:
        for k in range(1, 12):
            assert_same(program.scripted, program.eager, make(3, 12), k)
    assert counted["plans"] == 3
    with refused():
        program.scripted(make(3, 12), 13)


@pytest.mark.cuts
def test_a_guess_is_tested_although_only_its_size_is_used():
    program = statements("y = x.sin(); return y * torch.ops.jitfuse_tests.halved(y).size(0)")
    for length in (8, 12, 20):
        assert_same(program.scripted, program.eager, make(length))


@pytest.mark.parametrize("operand", ["y.t().contiguous()", "y.view(-1)[1:].clone()", "x[:, 1:].contiguous()"])
def test_a_custom_operator_gets_eagers_layouts(operand):
    program = between_kernels(f"torch.ops.jitfuse_tests.raw({operand})")
    assert_same(program.scripted, program.eager, make(5, 7))


@pytest.mark.cuts
def test_a_hidden_write_happens_once():
    program = expression("torch.native_batch_norm(x.sin(), None, None, a, b, True, 0.1, 1e-5)[0].cos()", "x, a, b")
    assert_same_effects(program.scripted, program.eager, make(6, 3), make(3), make(3).abs(), cuts=1)
