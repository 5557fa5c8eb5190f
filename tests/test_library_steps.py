"""Matmuls, convolutions and attention that stay inside a plan, and that ATen runs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitfuse
from gradients import assert_same_gradients, leaves_of
from harness import (
    DEVICE,
    Program,
    assert_same,
    assert_same_effects,
    counting,
    expression,
    fresh_script,
    make,
    name_of,
    saving_freely,
)

LONG = 2100


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def no_own_matmuls():
    """From sm_80 on, a small matmul or convolution is a kernel of ours."""
    with jitfuse.configured(max_arch=75):
        yield


def function(text, parameters="x, y"):
    return expression(text, parameters)


def small(*shape, dtype=torch.float32):
    return make(*shape, dtype=dtype) / 16


def assert_steps(program, *arguments, steps=1, launches=0):
    """Four calls, so that the later ones are replayed."""
    for _ in range(4):
        with counting() as counted:
            assert_same(program.scripted, program.eager, *arguments, launches=launches)
        assert (counted["library_steps"], counted["cuts"]) == (steps, 0)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x @ y", [(5, LONG), (LONG, 7)]),
        ("x @ y", [(2, 5, LONG), (LONG, 7)]),
        ("x @ y", [(5, LONG), (2, LONG, 7)]),
        ("x @ y", [(2, 3, 5, LONG), (2, 3, LONG, 7)]),
        ("x.t() @ y[1:, 2:]", [(LONG, 5), (LONG + 1, 9)]),
        ("(x @ y).t()", [(5, LONG), (LONG, 7)]),
        ("(x @ y).t().contiguous()", [(5, LONG), (LONG, 7)]),
        ("torch._C._nn.linear(x, y, y[:, 0])", [(2, 5, LONG), (7, LONG)]),
        ("torch.einsum('bik,bjk->bij', [x, y])", [(2, 5, LONG), (2, 7, LONG)]),
        ("torch.tensordot(x, y, ([1, 2], [0, 1]))", [(5, 3, LONG), (3, LONG, 7)]),
    ],
)
@pytest.mark.usefixtures("no_own_matmuls")
def test_a_matmul_needs_no_copy(text, shapes):
    program, arguments = function(text), [small(*shape) for shape in shapes]
    assert_steps(program, *arguments)
    with saving_freely():  # where eager saves a copy of an operand, so does the default
        assert_same_gradients(program.scripted, program.eager, *arguments, launches=(0,))


@pytest.mark.usefixtures("no_own_matmuls")
def test_what_is_around_a_matmul_is_fused_on_each_side():
    program = function("((x.sin() * 2).t() @ y.flip(0)).tanh() + 1")
    assert_steps(program, small(LONG, 5), small(LONG, 7), launches=2)
    assert_same_gradients(program.scripted, program.eager, small(LONG, 5), small(LONG, 7))


@pytest.mark.usefixtures("no_own_matmuls")
def test_new_sizes_need_no_new_plan():
    program = function("(x @ y).relu()")
    for rows in (5, 9, 2, 9, 30):
        assert_steps(program, small(rows, LONG), small(LONG, 7), launches=1)
    assert jitfuse.counters()["plans"] == 1


@pytest.mark.usefixtures("no_own_matmuls")
def test_an_operand_is_read_before_it_is_overwritten():
    program = Program("""
        def f(x, y):
            z = x @ y
            x.mul_(2)
            y[:5].copy_(x @ y + z)
            return z
    """)
    for _ in range(4):
        assert_same_effects(program.scripted, program.eager, small(5, LONG), small(LONG, 7))


CONVOLUTIONS = [
    ("torch.conv1d(x, y, z, 2, 1)", (2, 4, 11), (6, 4, 3)),
    ("torch.conv2d(x, y, z, [2, 1], [1, 0], [1, 2])", (2, 4, 9, 8), (6, 4, 3, 2)),
    ("torch.conv2d(x, y, z, 1, 'same', 2, 2)", (2, 4, 9, 8), (6, 2, 3, 3)),
    ("torch.conv2d(x, y, z, 1, 1, 1, 6)", (1, 6, 5, 5), (6, 1, 3, 3)),
    ("torch.conv2d(x, y, z)", (4, 7, 7), (6, 4, 3, 3)),
    ("torch.conv3d(x, y, z, 1, 1)", (2, 2, 4, 4, 4), (6, 2, 3, 3, 3)),
    ("torch.conv_transpose2d(x, y, z, 2, 1, 1, 2)", (2, 4, 5, 4), (4, 3, 3, 3)),
]


@pytest.mark.parametrize(("text", "shape", "weight"), CONVOLUTIONS)
@pytest.mark.usefixtures("no_own_matmuls")
def test_convolutions_and_their_derivatives(text, shape, weight):
    program, arguments = function(f"{text}.tanh()", "x, y, z"), (make(*shape), small(*weight), make(6))
    assert_steps(program, *arguments, launches=1)
    assert_same_gradients(program.scripted, program.eager, *arguments)


@pytest.mark.parametrize(("text", "shape", "weight"), CONVOLUTIONS[2:4])
def test_a_stencil_trains_with_the_librarys_gradients(text, shape, weight):
    program, arguments = function(f"{text}.tanh()", "x, y, z"), (make(*shape), small(*weight), make(6))
    assert_steps(program, *arguments, steps=0, launches=1)
    assert_same_gradients(program.scripted, program.eager, *arguments)


@pytest.mark.falls_back
@pytest.mark.usefixtures("no_own_matmuls")
def test_a_convolution_checks_the_sizes_of_later_calls():
    program = function("torch.conv2d(x, y).relu()")
    assert_steps(program, make(2, 4, 6, 6), make(5, 4, 3, 3), launches=1)
    assert_steps(program, make(3, 4, 9, 7), make(5, 4, 3, 3), launches=1)
    assert jitfuse.counters()["plans"] == 1
    for shape, message in [((2, 3, 6, 6), "to have 4 channels"), ((2, 4, 2, 6), "Kernel size can't be greater")]:
        with pytest.raises(RuntimeError, match=message):
            program.scripted(make(*shape), make(5, 4, 3, 3))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.norm.running_mean.normal_()

    def forward(self, x):
        return F.relu(self.norm(self.convolve(x)) + x)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("make_module", ["script", "trace", "freeze"])
@pytest.mark.usefixtures("no_own_matmuls")
def test_bias_norm_activation_and_residual_are_one_kernel(layout, make_module):
    model = nn.Sequential(Residual(), Residual()).to(DEVICE, memory_format=layout).eval()
    x = make(2, 8, 6, 6).to(memory_format=layout)
    with torch.no_grad():
        scripted = torch.jit.trace(model, x, check_trace=False) if make_module == "trace" else fresh_script(model)
        scripted = torch.jit.freeze(scripted) if make_module == "freeze" else scripted
        for _ in range(4):
            with counting() as counted:
                torch.testing.assert_close(scripted(x), model(x), rtol=1e-5, atol=1e-5)
            assert [counted[name] for name in ("launches", "library_steps", "cuts", "fallbacks")] == [2, 2, 0, 0]


def test_a_convolutional_network_trains_as_one_plan_each_way():
    model = nn.Sequential(Residual(), nn.MaxPool2d(2), Residual(), nn.Flatten(), nn.Linear(72, 5)).to(DEVICE).double()
    scripted = fresh_script(model)
    with counting() as counted:
        for _ in range(5):
            x = make(4, 8, 6, 6, dtype=torch.float64)
            got, want = (torch.autograd.grad(m(x).square().sum(), list(m.parameters())) for m in (scripted, model))
            torch.testing.assert_close(got, want)
    assert (counted["plans"], counted["cuts"], counted["fallbacks"]) == (2, 0, 0)
    torch.testing.assert_close(dict(scripted.named_buffers()), dict(model.named_buffers()))


ATTENTIONS = {
    "plain": ("", None),
    "causal": (", is_causal=True, scale=0.3", None),
    "boolean mask": (", m", lambda dtype: (make(5, 9) > -1).index_fill(1, torch.tensor(0, device=DEVICE), True)),
    "added mask": (", m.detach()", lambda dtype: make(2, 1, 1, 9, dtype=dtype)),
}


def attention(options):
    return function(f"torch._C._nn.scaled_dot_product_attention(q, k * 0.5, v{options}) * 2", "q, k, v, m")


def heads(dtype, count=4):
    """As they come out of a projection."""
    sizes = [(5, 4), (9, count), (9, count)]
    return [(make(2, length, number, 16, dtype=dtype) / 2).transpose(1, 2) for length, number in sizes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=name_of)
@pytest.mark.parametrize("kind", ATTENTIONS)
def test_attention_and_its_gradients(kind, dtype):
    options, make_mask = ATTENTIONS[kind]
    program, arguments = attention(options), (*heads(dtype), make_mask(dtype) if make_mask else make(1))
    with jitfuse.configured(max_arch=75):  # which has no attention of our own
        assert_steps(program, *arguments, launches=2)
    for _ in range(4):
        with counting() as counted:
            assert_same_gradients(program.scripted, program.eager, *arguments, order=1)
        assert counted["library_steps"] == 2


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
@pytest.mark.parametrize("kind", ["plain", "boolean mask"])
@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 1, 2, 3), (2, 0, 1, 3), (1, 0, 2, 3)], ids=str)
def test_each_backend_and_layout_of_attention(backend, kind, order):
    options, make_mask = ATTENTIONS[kind if backend != "FLASH_ATTENTION" else "plain"]
    laid = [torch.empty_permuted(t.shape, order, dtype=t.dtype, device=DEVICE).copy_(t) for t in heads(torch.float16)]
    program, arguments = attention(options), (*laid, make_mask(None) if make_mask else make(1))
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        for _ in range(4):
            assert_same_gradients(program.scripted, program.eager, *arguments, order=1)


@pytest.mark.gpu
def test_cudnn_attention_takes_gradients_in_any_layout():
    """PyTorch's own cache of cuDNN graphs does not tell these apart."""
    program = function("torch._C._nn.scaled_dot_product_attention(q, k, v)", "q, k, v")
    given = [t.requires_grad_() for t in heads(torch.float16, count=4)]
    gradient = make(2, 4, 5, 16, dtype=torch.float16)
    exact = torch.autograd.grad(program.eager(*(t.double() for t in given)), given, gradient.double())
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.CUDNN_ATTENTION):
        for layout in (gradient, gradient.transpose(1, 2).contiguous().transpose(1, 2)):
            got = torch.autograd.grad(program.scripted(*given), given, layout)
            assert all((ours - theirs).norm() < 0.01 * theirs.norm() for ours, theirs in zip(got, exact, strict=True))
    assert (jitfuse.library_steps(), jitfuse.counters()["fallbacks"]) == (4, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_attention_has_a_second_derivative_and_shared_heads(dtype):
    program = attention(", is_causal=True, enable_gqa=True")
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        assert_same(program.scripted, program.eager, *heads(dtype, 2), make(1))
        assert_same_gradients(program.scripted, program.eager, *heads(dtype, 2), make(1))


@pytest.mark.cuts
def test_attention_with_dropout_is_left_to_aten():
    program = attention(", dropout_p=0.5")
    arguments = (*heads(torch.float32), make(1))
    results = []
    for each in (program.scripted, program.eager):
        torch.manual_seed(1)
        results.append(each(*arguments))
    torch.testing.assert_close(*results)
    assert jitfuse.cuts() == 1


def test_autocast_reaches_library_steps():
    program = function("torch.conv2d(x, y).flatten(2).relu() @ x.flatten(2)[:, :, :16].mT")
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_same(program.scripted, program.eager, make(2, 4, 6, 6), make(5, 4, 3, 3))
    assert jitfuse.cuts() == 0


def test_a_weight_that_a_loop_uses_gets_its_gradient_from_one_matmul():
    program = Program("""
        def f(h, w):
            for _ in range(6):
                h = torch._C._nn.linear(h, w).tanh()
            return h
    """)
    h, w = leaves_of((make(3, 40), small(40, 40)))
    assert_same_gradients(program.scripted, program.eager, h, w)
    result = program.scripted(h.detach(), w)
    with counting() as counted:
        torch.autograd.grad(result, w, torch.ones_like(result))
    assert counted["launches"] <= 5 + 4


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 2560])
@pytest.mark.parametrize("kind", ["matmul", "window of 1", "window of 3"])
def test_tf32_is_used_only_while_it_is_allowed(monkeypatch, request, kind, size):
    if size > 64:
        request.getfixturevalue("no_own_matmuls")
    # Importing OpInfo freezes the switches.
    monkeypatch.setitem(torch.backends.ContextProp.__set__.__globals__, "flags_frozen", lambda: False)
    if kind == "matmul":
        text, x, y, switch = "x @ y", make(64, size), make(size, 64), torch.backends.cuda.matmul
    else:
        window = int(kind[-1])
        side = 20 if (window, size) == (3, 64) else 8  # with fewer windows, ours is the kernel, and that is exact
        text, x, y = "torch.conv2d(x, y)", make(2, size, side, side), make(64, size, window, window)
        switch = torch.backends.cudnn
    program, exact = function(f"({text}) * 2"), function(f"({text}) * 2").eager(x.double(), y.double())
    before = switch.allow_tf32
    try:
        for allowed in (True, False, True, False):
            switch.allow_tf32 = allowed
            for _ in range(4):
                error = (program.scripted(x, y) - exact).norm() / exact.norm()
                assert 1e-5 < error < 1e-3 if allowed else error < 1e-5
    finally:
        switch.allow_tf32 = before
    assert jitfuse.replays() > 0 or jitfuse.library_steps() == 0
