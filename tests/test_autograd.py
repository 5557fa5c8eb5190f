"""What autograd promises about the tensors that a script takes and hands out."""

import gc

import pytest
import torch
from torch.autograd import grad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import jitfuse
from gradients import leaf, on_both
from harness import DEVICE, counting, expression, logging_kernels, make, run_python, statements

assert_close = torch.testing.assert_close


@pytest.mark.parametrize(
    "text",
    [
        "a = x.sin(); return a, (a * a).sum() + x.sum()",
        "a = x.clone(); return a, (a * x).sum()",
        "a = x.exp()[1]; return a, a[1:].square().sum() + x.sum()",
        "a = x.view(-1); return a, (a.sin() * x.flatten()).sum()",
        "a = x * 2; a[0] = x[1].sin(); return a, (a[0] * a[1]).sum()",
    ],
)
def test_gradient_with_respect_to_what_left_the_region(text):
    def observe(function, x):
        inner, total = function(x)
        return grad(total, [inner, x])

    on_both(statements(text), observe, leaf(3, 4))


@pytest.mark.parametrize(
    "view", ["a.reshape(2, -1)", "a.view(-1)[1:]", "torch.view_as_complex(a.view(-1, 2))", "a.t()"]
)
@pytest.mark.parametrize("order", ["b = {}; b.mul_(2)", "b = {}; y[0].mul_(2)", "y.mul_(2); b = {}"])
def test_a_write_leads_earlier_views_straight_to_their_base(view, order):
    def observe(function, x):
        y, a, b = function(x)
        return grad(a.sum() + b.abs().sum(), [x, y, a, b])

    on_both(statements(f"y = x.sin(); a = y[0:]; {order.format(view)}; return y, a, b"), observe, leaf(3, 4))


def test_hooks_and_retain_grad():
    def observe(function, x):
        inner, outer = function(x)
        inner.register_hook(lambda gradient: gradient * 3)
        inner.retain_grad()
        outer.retain_grad()
        (inner.sum() + outer.square().sum()).backward()
        return inner.grad, outer.grad, x.grad

    on_both(statements("a = x.sin(); return a, a.exp() * x"), observe, leaf(12))


def test_an_unused_output_gives_no_gradient_and_no_nan():
    def observe(function, x, y):
        function(x, y)[0].sum().backward()
        assert y.grad is None
        return x.grad

    on_both(
        statements("t = x.abs(); return t * 2, t.sqrt() * y", "x, y"),
        observe,
        leaf(12).mul(0).detach().requires_grad_(),
        leaf(12),
    )


@pytest.mark.parametrize("shared", ["x", "x + 1"])
def test_outputs_that_share_nothing_saved_run_backward_in_turn(shared):
    def observe(function, x):
        for output in function(x):
            output.sum().backward()
        return x.grad

    on_both(statements(f"t = {shared}; return t.sin(), t.exp()"), observe, leaf(12))


def test_backward_twice_needs_retain_graph():
    x = leaf(12)
    total = expression("x.sin().sum()").scripted(x)
    total.backward(retain_graph=True)
    total.backward()
    assert_close(x.grad, 2 * x.detach().cos())
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        total.backward()


def test_only_the_gradients_that_are_asked_for_are_computed(capfd):
    x, y = leaf(5), leaf(5)
    total = expression("x.sin() + y.erf()", "x, y").scripted(x, y).sum()
    with logging_kernels():
        grad(total, [x])
    printed = capfd.readouterr().err
    assert "sin_backward" in printed
    assert "erf_backward" not in printed


def test_gradients_accumulate_into_parameters_of_their_own_layout():
    def observe(function, x, y):
        for _ in range(2):
            function(x, y).sum().backward()
        assert x.grad.stride() == x.stride() and x.grad.data_ptr() != y.grad.data_ptr()
        return x.grad, y.grad

    on_both(expression("(x + y).sin()", "x, y"), observe, make(4, 3).t().requires_grad_(), leaf(3, 4))


def test_a_gradient_that_only_moves_needs_no_kernel():
    x, y = leaf(3, 4), make(4, 3)
    result = expression("x.t() + y", "x, y").scripted(x, y)
    with counting() as counted:
        (gradient,) = grad(result, x, y)
    assert counted["launches"] == 0
    assert torch.equal(gradient, y.t())


def test_overwriting_a_saved_tensor_raises():
    x = leaf(12) * 1
    result = expression("x.sin() * 2").scripted(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_written_argument_gets_a_new_history():
    def observe(function, x, y):
        target, plain = x * 2, torch.ones_like(x)
        result = function(target, plain, y)
        assert plain.requires_grad
        return target, grad((result * plain).sum() + target.square().sum(), [x, y, target])

    program = statements("x.mul_(y.exp()); b[1:] = y[1:] * 3; return x.sin()", "x, b, y")
    on_both(program, observe, leaf(12), leaf(12).mul(0.3).detach().requires_grad_())


@pytest.mark.cuts
def test_writes_that_autograd_treats_apart_are_atens():
    x = leaf(3, 4)
    for text, given in [
        ("x.mul_(2); return x.sin()", lambda: (x * 2)[1]),
        ("x.detach().mul_(2); return x.sin()", lambda: x * 2),
    ]:
        program = statements(text)
        with counting() as counted:
            got = grad(program.scripted(given()).sum(), x)
        assert (counted["cuts"], counted["fallbacks"]) == (1, 0)
        assert_close(got, grad(program.eager(given()).sum(), x))
    with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
        program = statements("x.mul_(2); return x.sin()")
        program.scripted(x * 1)
        program.scripted(x)


def test_a_view_that_leaves_can_be_written_to():
    def observe(function, x):
        first, second = function(x)
        first.mul_(3)
        return grad(first.sin().sum() + second.square().sum() + first._base.sum(), x)

    on_both(statements("y = x * 2 + 1; return y[1:].t(), y[:2]"), observe, leaf(3, 4))


def test_one_function_under_each_mode():
    program, x = expression("x.sin() * x.detach()"), leaf(12)
    with torch.inference_mode():
        assert program.scripted(x).is_inference()
        constant = make(12)
    with torch.no_grad():
        assert not program.scripted(x).requires_grad
    on_both(program, lambda function, x: grad(function(x).sum(), x), x)
    on_both(expression("(x + c).sin()", "x, c"), lambda function, x: grad(function(x, constant).sum(), x), x)


@pytest.mark.parametrize("view", ["[:, 9:]", "[9:].t()", ".split([0, 4])[0]", ".diagonal(9)"])
def test_an_empty_view_of_a_detached_result_has_no_history(view):
    def observe(function, x):
        empty, y = function(x)
        assert (empty.requires_grad, empty.grad_fn) == (False, None)
        return grad(y.sum(), x)

    on_both(statements(f"y = x.sin(); return y.detach(){view}, y"), observe, leaf(4, 2))


def test_an_unused_result_calls_none_of_its_hooks():
    def observe(function, x):
        first, second = function(x)
        second.register_hook(lambda gradient: gradient.clamp(-1, 1))
        return grad(first.sum(), x)

    on_both(statements("h = x.tanh(); return h * 2, h.exp()"), observe, leaf(6))


@pytest.mark.parametrize("text", ["x.relu()", "(x * 2).relu_()", "(x * 2).sigmoid_()", "x.softmax(0)"])
def test_a_second_derivative_calls_the_hooks_of_a_result_that_eager_saves(text):
    def observe(function, x):
        result, seen = function(x), []
        (slope,) = grad((result * x).sum(), x, create_graph=True)
        (plain,) = grad(result[0], x, create_graph=True)
        result.register_hook(seen.append)
        return grad(slope.square().sum(), x, retain_graph=True), grad(plain.sum(), x), seen

    on_both(expression(text), observe, leaf(6))


def test_a_process_may_exit_just_after_backward(tmp_path):
    source = """
    jitfuse.enable()
    x = torch.randn(64, 256, device=device, requires_grad=True)
    y = torch.jit.CompilationUnit("def f(x): return (x + 1).sin().softmax(1)\\n").f(x)
    y.square().sum().backward()
    print(jitfuse.counters()["launches"])
    """
    assert int(run_python(tmp_path, source).stdout) >= 2


class Logged(torch.Tensor):
    """A subclass that wraps another tensor, as sharded and quantised ones do."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        arguments, keywords = tree_map_only(cls, lambda t: t.inner, (arguments, keywords or {}))
        return tree_map_only(torch.Tensor, cls, function(*arguments, **keywords))


@pytest.mark.falls_back
def test_a_gradient_of_a_subclass_goes_through_aten():
    program, x, gradient = expression("(x + 2).sin().softmax(1) * x"), leaf(4, 6), Logged(make(4, 6))
    got, want = (grad(function(x), x, gradient)[0] for function in (program.scripted, program.eager))
    assert_close(got.inner, want.inner)
    assert (jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == (1, 1)


@pytest.mark.falls_back
def test_past_the_limit_on_backward_plans_aten_takes_over():
    """Each subset of the inputs is a kind of call."""
    names = [f"x{at}" for at in range(9)]
    program, given = expression(" + ".join(names), ", ".join(names)), [leaf(3) for _ in names]
    result, gradient = program.scripted(*given), make(3)
    with pytest.warns(UserWarning, match="more than 256 kinds of calls"):
        for subset in range(1, 270):
            wanted = [each for at, each in enumerate(given) if subset >> at & 1]
            assert_close(grad(result, wanted, gradient, retain_graph=True), [gradient] * len(wanted))
    assert jitfuse.counters()["plans"] == 1 + 256


def test_memory_is_freed_after_backward_and_without_it():
    program = expression("x.exp().softmax(0)")
    for runs_backward in (True, False):
        x = leaf(12) * 2
        result = program.scripted(x)
        total, storages = result.sum(), [StorageWeakRef(each.untyped_storage()) for each in (x, result)]
        gc.disable()
        try:
            total.backward() if runs_backward else (total := None)
            del x, result
            assert all(each.expired() for each in storages)
        finally:
            gc.enable()


def test_saved_tensor_hooks_may_change_the_layout():
    def observe(function, x, y):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.cpu().contiguous(), lambda t: t.to(DEVICE)):
            result = function(x.t(), y.expand(4, 3))
        return grad(result.sum(), [x, y])

    on_both(expression("(x * y).sin()", "x, y"), observe, leaf(3, 4), leaf(3))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    def observe(function, x):
        checkpoint(function, x, use_reentrant=reentrant).square().sum().backward()
        return x.grad

    on_both(expression("torch.layer_norm(x.sin(), [8])"), observe, leaf(3, 8))


def test_gradients_that_are_batched_sparse_or_conjugated():
    def observe(function, x):
        result, rows = function(x), torch.eye(12, device=DEVICE).view(12, 4, 3)
        looked_up = torch.nn.functional.embedding(torch.tensor([1, 1], device=DEVICE), result, sparse=True)
        return (
            grad(result, x, rows, retain_graph=True, is_grads_batched=True),
            torch.vmap(lambda row: grad(result, x, row, retain_graph=True))(rows),
            grad(result, x, torch.complex(x, x).detach().conj().imag, retain_graph=True),
            grad(looked_up.sum(), x) if result.grad_fn.name() == "FusedBackward" else grad(result[1].sum() * 2, x),
            torch.autograd.functional.hessian(lambda x: function(x).sum(), x, vectorize=True),
        )

    on_both(expression("x.sin() * x"), observe, leaf(4, 3))


def test_a_gradient_penalty_reaches_all_that_eagers_does():
    def observe(function, x, bias):
        (slope,) = grad(function(x, bias), x, create_graph=True)
        return grad(slope.square().sum(), [x, bias])

    on_both(expression("(x + b).relu().sum()", "x, b"), observe, leaf(12), leaf(12))


@pytest.mark.skipif(DEVICE == "cuda", reason="only the emulator's compiler can be taken away")
def test_backward_falls_back_if_its_kernels_do_not_compile(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\ntest ! -e "{tmp_path}/broken" && exec c++ "$@"\n')
    compiler.chmod(0o755)
    source = f"""
        import pathlib
        def f(x, i):
            y = torch.layer_norm(x[i].sin(), [4]).cumsum(0).amax(1)
            return torch.cat([y, torch.dropout(x.new_ones(50) * x.sum(), 0.5, True)])
        jitfuse.enable()
        x, i = torch.randn(3, 4, dtype=torch.float64, requires_grad=True), torch.tensor([2, 0, 2])
        got = torch.jit.script(f)(x, i)
        pathlib.Path(r"{tmp_path}/broken").touch()
        want = f(x, i)[:3].sum() + (got[3:] != 0).sum() * 2 * x.sum()
        got = got.sum()
        for _ in range(2):
            got, want = (torch.autograd.grad(each, x, create_graph=True)[0] for each in (got, want))
            torch.testing.assert_close(got, want)
            got, want = got.square().sum(), want.square().sum()
        assert jitfuse.counters()["fallbacks"] >= 2
    """
    result = run_python(tmp_path, source, JITFUSE_STRICT="0", JITFUSE_CXX=str(compiler))
    assert "jitfuse falls back" in result.stderr
