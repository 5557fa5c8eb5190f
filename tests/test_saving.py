"""What backward keeps, and what a caller may therefore overwrite."""

import pytest
import torch
from torch.autograd import grad

import jitfuse
from gradients import leaf, on_both
from harness import expression, make, run_python, saving_freely, statements


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function(*arguments)
    return saved


def overwriting(function, x, y):
    moved = x * 2
    result = function(moved, y)
    moved.add_(1)
    return grad(result.sum(), x)


def test_an_argument_that_eager_does_not_save_may_be_overwritten():
    on_both(expression("(x + y).sin()", "x, y"), overwriting, leaf(12), make(12))


def test_free_saving_takes_that_away():
    with saving_freely(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        overwriting(expression("(x + y).sin()", "x, y").scripted, leaf(12), make(12))


@pytest.mark.parametrize("value, saves_the_argument", [("", False), ("1", False), ("Off", True)])
def test_the_variable_chooses(tmp_path, value, saves_the_argument):
    source = """
    jitfuse.enable()
    x, saved = torch.ones(8, device=device, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda t: t):
        torch.jit.CompilationUnit("def f(x): return (x + 2).sin()\\n").f(x)
    print([each.data_ptr() for each in saved] == [x.data_ptr()])
    """
    assert run_python(tmp_path, source, JITFUSE_SAVE_AS_EAGER=value).stdout.strip() == str(saves_the_argument)


def test_a_script_may_overwrite_what_eager_has_not_saved():
    program = statements("t = (x + 1).sin().sort()[0]; x += t; return x.cos()")
    on_both(program, lambda function, x: grad(function(x * 2).sum(), x), leaf(12))


def test_an_argument_that_only_an_unused_result_saves_may_be_overwritten():
    program = expression("(x + y).sin(), x.cos()", "x, y")
    on_both(program, lambda function, x, y: overwriting(lambda *both: function(*both)[0], x, y), leaf(12), make(12))


def test_what_is_saved():
    x, y, bias = leaf(512, 256), leaf(512, 256), leaf(256)
    assert [each.data_ptr() for each in saved_by(expression("x.sin().exp() * 2").scripted, x)] == [x.data_ptr()]
    gelu = expression("torch.nn.functional.gelu(x + b) * 2", "x, b").scripted
    torch.testing.assert_close(saved_by(gelu, x, bias), [x + bias])
    with saving_freely():
        assert {each.data_ptr() for each in saved_by(gelu, x, bias)} == {x.data_ptr(), bias.data_ptr()}
    saved = saved_by(expression("torch.layer_norm(x + y + x * 2, [256]) * 2", "x, y").scripted, x, y)
    assert sorted(each.numel() for each in saved) == [512, 512, 512 * 256]


def test_backward_does_not_add_up_a_residual_stream_again():
    layers = ["x = x + torch.rms_norm(x, [96]) @ w"] * 4
    program = statements("; ".join([*layers, "return x"]), "x, w")
    x, w = leaf(512, 96), make(96, 96) / 16
    with jitfuse.configured(max_arch=75):  # so that the norms have kernels to themselves
        kernels = jitfuse.explain(program.scripted, x, w).kernels
    assert max(each.bytes for each in kernels if each.backward) < 4.5 * x.nbytes
