"""An `autograd.Function` does under torch.compile what it does in eager."""

import contextlib
import gc
import types
import weakref

import pytest
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import jitfuse
from compiled.test_dynamo import fused
from gradients import derivatives, leaf
from harness import counting, run_python

pytestmark = pytest.mark.cuts


class Cube(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * x * x * 5  # so that it shows whose formula this is


class Exponential(Function):
    @staticmethod
    def forward(x):
        return x.exp()

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(output)

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


class SavesAnInnerValue(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x.cos(), x)
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        slope, x = context.saved_tensors
        return gradient * slope * x


class SavesItsResultUnderAnotherName(Function):
    @staticmethod
    def forward(context, x):
        y = x.tanh()
        context.save_for_backward(y.contiguous())
        return y

    @staticmethod
    def backward(context, gradient):
        return gradient * (1 - context.saved_tensors[0] ** 2)


class KeepsAttributes(Function):
    @staticmethod
    def forward(context, x):
        context.x, context.count, context.factor = x, x.shape[0], 3
        return x.square()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.x * context.factor / context.count


class ReturnsWhatItSaves(Function):
    @staticmethod
    def forward(context, x):
        rising, falling, sign = x.exp(), (-x).exp(), x.sign()
        context.save_for_backward(rising, falling)
        context.mark_non_differentiable(sign)
        return rising - falling, rising, falling, sign

    @staticmethod
    def backward(context, gradient, of_rising, of_falling, _):
        rising, falling = context.saved_tensors
        return (gradient + of_rising) * rising + (gradient - of_falling) * falling


class StraightThrough(Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Reversal(Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def around(function):
    def f(x):
        y = function.apply(x.sin())
        return (y[0] * y[3] if isinstance(y, tuple) else y).cos()

    return f


def orders(f, x, count=3):
    return [found for found, _ in derivatives([f(x)], [x], count)]


FUNCTIONS = [Cube, Exponential, SavesAnInnerValue, SavesItsResultUnderAnotherName, KeepsAttributes]
FUNCTIONS += [ReturnsWhatItSaves, StraightThrough, Reversal]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_of_any_order_are_eagers(function):
    x, f = leaf(9, dtype=torch.float64), around(function)
    assert_close(orders(fused(f, dynamic=True), x), orders(f, x))
    assert jitfuse.counters()["launches"] > 0


def test_both_ways_fuse():
    x, compiled = leaf(9), fused(around(Cube))
    want = orders(around(Cube), x, 1)
    with counting() as counted:
        assert_close(orders(compiled, x, 1), want)
    assert counted["launches"] == 6


def test_it_has_second_derivatives_inside_a_checkpoint():
    def f(x):
        return checkpoint(around(Exponential), x, use_reentrant=False)

    x = leaf(9, dtype=torch.float64)
    assert_close(orders(fused(f), x, 2), orders(f, x, 2))
    assert jitfuse.counters()["launches"] > 0


def test_it_has_second_derivatives_under_a_transform():
    def f(x):
        return torch.func.grad(torch.func.grad(around(Exponential)))(x * 2).sin()

    x = leaf(dtype=torch.float64).detach()
    assert_close(fused(f)(x), f(x))
    assert jitfuse.counters()["launches"] > 0


def test_a_write_to_what_it_has_saved_is_an_error():
    y = fused(lambda x: Exponential.apply(x.sin()))(leaf(9))
    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_saved_result_dies_with_its_last_user():
    compiled = fused(lambda x: Exponential.apply(x.sin()))
    compiled(leaf(9))
    gc.disable()
    try:
        result = weakref.ref(compiled(leaf(9)))
        assert result() is None
    finally:
        gc.enable()


def keeps_graph():
    return torch.is_grad_enabled()


def with_a_block(context, gradient):
    with torch.no_grad():
        slope = context.saved_tensors[0] * 2
    return gradient * slope * context.saved_tensors[0]


def with_a_question(context, gradient):
    (x,) = context.saved_tensors
    return gradient * (x if keeps_graph() else x.detach())


def with_another_function(context, gradient):
    return gradient * Cube.apply(context.saved_tensors[0])


@torch.no_grad()
def with_a_decorator(context, gradient):
    return gradient * context.saved_tensors[0]


untracked, cube = torch.no_grad, Cube.apply


def with_a_renamed_block(context, gradient):
    with untracked():
        slope = context.saved_tensors[0] * 2
    return gradient * slope * context.saved_tensors[0]


def with_a_renamed_function(context, gradient):
    return gradient * cube(context.saved_tensors[0])


def with_closed_over(block, function):
    def backward(context, gradient):
        with block():
            slope = context.saved_tensors[0] * 2
        return gradient * function(slope * context.saved_tensors[0])

    return backward


TOOLS = types.SimpleNamespace(block=torch.no_grad, function=Cube.apply)


def with_a_block_in_an_attribute(context, gradient):
    with TOOLS.block():
        slope = context.saved_tensors[0] * 2
    return gradient * slope * context.saved_tensors[0]


def with_a_function_in_an_attribute(context, gradient):
    return gradient * TOOLS.function(context.saved_tensors[0])


def with_a_function_and_no_operator(context, gradient):
    return Reversal.apply(gradient)


def with_a_question_to_a_tensor(context, gradient):
    slope = context.saved_tensors[0] * 2
    return gradient * (slope if slope.requires_grad else slope.detach())


def function_with(backward):
    return type("Own", (Function,), {"forward": staticmethod(Cube.forward), "backward": staticmethod(backward)})


@pytest.mark.parametrize(
    "backward",
    [
        with_a_block,
        with_a_question,
        with_another_function,
        with_a_decorator,
        with_a_renamed_block,
        with_a_renamed_function,
        with_closed_over(torch.no_grad, torch.sin),
        with_closed_over(contextlib.nullcontext, Cube.apply),
        with_a_block_in_an_attribute,
        with_a_function_in_an_attribute,
        with_a_function_and_no_operator,
        with_a_question_to_a_tensor,
    ],
)
def test_a_backward_that_depends_on_the_mode_runs_as_it_is(backward):
    x, f = leaf(9, dtype=torch.float64), around(function_with(backward))
    assert_close(orders(fused(f), x, 2), orders(f, x, 2))
    assert jitfuse.counters()["launches"] > 0


def test_the_mode_elsewhere_does_not_keep_a_function_from_fusing():
    class Quiet(Cube):
        @staticmethod
        @torch.no_grad()
        def forward(context, x):
            return Cube.forward(context, x)

    def f(x):
        with torch.no_grad():
            shift = x.mean()
        return around(Quiet)(x - shift if torch.is_grad_enabled() else x)

    x = leaf(9, dtype=torch.float64)
    assert_close(orders(fused(f), x, 2), orders(f, x, 2))
    assert not torch._dynamo.trace_rules.is_callable_allowed(Quiet)


def test_a_backend_that_imports_ours_after_the_trace_gets_the_same(tmp_path):
    script = """
class Own(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        with torch.no_grad():
            return gradient * context.saved_tensors[0]

def late(graph, inputs):
    return torch._dynamo.lookup_backend("jitfuse")(graph, inputs)

x = torch.ones((), device=device, requires_grad=True)
y = torch.compile(lambda x: Own.apply(x) + x * x * x, backend=late, fullgraph=True)(x)
(slope,) = torch.autograd.grad(y, x, create_graph=True)
print(slope.item(), torch.autograd.grad(slope, x)[0].item())
"""
    assert run_python(tmp_path, script).stdout.split() == ["4.0", "6.0"]


def test_such_a_backward_may_lie_between_breaks_and_other_functions():
    function = function_with(with_a_block)

    def f(x):
        y = function.apply(Exponential.apply(x.sin()))
        torch._dynamo.graph_break()
        return function.apply(y.cos())

    x = leaf(9, dtype=torch.float64)
    assert_close(orders(torch.compile(f, backend="jitfuse"), x, 2), orders(f, x, 2))
    assert jitfuse.counters()["launches"] > 0


def test_a_backward_that_is_once_differentiable_stays_so():
    x, f = leaf(9), around(function_with(once_differentiable(Cube.backward)))
    (slope,) = torch.autograd.grad(fused(f)(x).sum(), x, create_graph=True)
    assert_close(slope, torch.autograd.grad(f(x).sum(), x)[0])
    with pytest.raises(RuntimeError, match="marked with @once_differentiable"):
        slope.sum().backward()
