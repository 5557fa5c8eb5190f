"""What models hold once they are served: fast paths, recurrent layers, frozen convolutions and sampling."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import jitfuse
from gradients import leaf
from harness import DEVICE, assert_matches_eager, assert_same, counting, expression, fresh_script, make, refused


@pytest.fixture(autouse=True)
def exact_libraries():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def served(model, dtype=torch.float32):
    return model.to(DEVICE, dtype).eval().requires_grad_(False)


def assert_serves(model, *calls, plans=1, tolerance=1e-4):
    scripted = fresh_script(model)
    # PyTorch's first attention reorders its backends, which is a setting that plans guard.
    F.scaled_dot_product_attention(*[torch.ones(1, 1, 8, 8, device=DEVICE)] * 3)
    with counting() as counted:
        for call in calls:
            assert_close(
                scripted(*call), model(*call), rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True
            )
    assert counted["plans"] == plans and counted["launches"] + counted["library_steps"] > 0


def padding(lengths, longest):
    return torch.arange(longest, device=DEVICE) >= torch.tensor(lengths, device=DEVICE)[:, None]


def encoder(nested=False, dtype=torch.float32, **options):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options)
    return served(nn.TransformerEncoder(layer, 2, nn.LayerNorm(16), enable_nested_tensor=nested), dtype)


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_an_encoder_is_one_plan_for_each_kind_of_mask(norm_first, activation):
    model = encoder(norm_first=norm_first, activation=activation)
    assert_serves(model, (make(2, 5, 16),), (make(3, 7, 16),))
    calls = (make(2, 21, 16), None, padding([21, 2], 21)), (make(3, 19, 16), None, padding([1, 0, 3], 19))
    assert_serves(model, *calls)
    assert_serves(model, (make(2, 5, 16), torch.ones(5, 5, device=DEVICE).triu(1).bool(), padding([5, 2], 5), False))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2)])
def test_an_encoder_that_nests_is_one_plan_until_its_mask_has_gaps(dtype, tolerance):
    first, second = make(3, 18, 16, dtype=dtype), make(2, 21, 16, dtype=dtype)
    first[1, 2:] = torch.nan
    calls = (first, None, padding([18, 2, 0], 18)), (second, None, padding([4, 7], 21))
    model = encoder(nested=True, dtype=dtype)
    assert_serves(model, *calls, tolerance=tolerance)
    assert_serves(model, calls[1], (second, None, ~padding([4, 7], 21)), calls[1], plans=4, tolerance=tolerance)


@pytest.mark.cuts
@pytest.mark.falls_back
def test_a_nested_tensor_that_leaves_is_a_real_one():
    program = expression("torch._nested_tensor_from_mask(x.sin(), mask, False)", "x, mask")
    arguments = make(2, 4, 3), ~padding([4, 1], 4)
    assert_close(program.scripted(*arguments).unbind(), program.eager(*arguments).unbind())


class SelfAttention(nn.Module):
    def __init__(self, weighs, averages):
        super().__init__()
        self.heads, self.weighs, self.averages = nn.MultiheadAttention(16, 4, batch_first=True), weighs, averages

    def forward(self, x, hidden):
        y = x.tanh()
        mixed, weights = self.heads(y, y, y, hidden, self.weighs, None, self.averages)
        return (mixed, weights) if self.weighs else (mixed, None)


@pytest.mark.parametrize(("weighs", "averages"), [(False, True), (True, True), (True, False)])
def test_multi_head_attention(weighs, averages):
    model = served(SelfAttention(weighs, averages))
    assert_serves(model, (make(2, 18, 16), padding([18, 3], 18)), (make(3, 21, 16), padding([2, 6, 1], 21)))


class Around(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x.tanh())


LAYERS = {
    "lstm": lambda: nn.LSTM(5, 6, 2),
    "lstm with projections": lambda: nn.LSTM(5, 6, 2, proj_size=4, bidirectional=True),
    "gru": lambda: nn.GRU(5, 6, 2, batch_first=True, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 6, bias=False, batch_first=True),
    "relu": lambda: nn.RNN(5, 6, 2, nonlinearity="relu"),
}
CELLS = {
    "lstm cell": lambda: nn.LSTMCell(5, 6),
    "gru cell": lambda: nn.GRUCell(5, 6, bias=False),
    "tanh cell": lambda: nn.RNNCell(5, 6),
    "relu cell": lambda: nn.RNNCell(5, 6, nonlinearity="relu"),
}


def compiled_pair(name, x):
    """`nn.RNN` cannot be scripted inside another module, and a trace would take a cell apart."""
    model = Around((LAYERS | CELLS)[name]()).to(DEVICE)
    return torch.jit.script(model) if name in CELLS else torch.jit.trace(model, x, check_trace=False), model


@pytest.mark.parametrize("name", [*LAYERS, *CELLS])
def test_short_recurrences_train_as_one_plan(name):
    x = leaf(3, 3, 5) if name in LAYERS else leaf(3, 5)
    compiled, model = compiled_pair(name, x)
    found = []
    for each in (compiled, model):
        results = torch.utils._pytree.tree_leaves(each(x))
        loss = sum(result.sin().sum() for result in results)
        found.append((results, torch.autograd.grad(loss, [x, *model.parameters()])))
    assert_close(*found, rtol=1e-4, atol=1e-4)
    assert [each.stride() for each in found[0][0]] == [each.stride() for each in found[1][0]]
    assert jitfuse.counters()["plans"] == 2


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_long_sequences_are_one_plan_of_our_kernels(name):
    compiled, model = compiled_pair(name, make(12, 12, 5))
    with counting() as counted:
        for x in (make(12, 10, 5), make(15, 11, 5)):
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    assert (counted["plans"], counted["library_steps"]) == (1, 0)


@torch.no_grad()
def test_a_layer_that_is_too_wide_for_the_chip_is_one_library_step():
    model, x = Around(nn.GRU(5, 900)).to(DEVICE), make(9, 2, 5)
    with counting() as counted:
        assert_close(torch.jit.script(model)(x), model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    assert counted["library_steps"] == 1


@pytest.mark.cuts
def test_dropout_between_layers_draws_eagers_numbers():
    model, x, found = Around(nn.LSTM(5, 6, 2, dropout=0.5)).to(DEVICE), make(3, 2, 5), []
    for each in (torch.jit.script(model), model):
        torch.manual_seed(3)
        found.append(each(x))
    assert_close(*found)


@pytest.fixture
def fused_convolutions():
    """ATen has these two only for cuDNN."""

    def add_relu(x, weight, z, alpha, bias, *options):
        return (F.conv2d(x, weight, bias, *options) + (1 if alpha is None else alpha) * z).relu()

    library = torch.library.Library("aten", "IMPL")
    library.impl("cudnn_convolution_relu", lambda x, *rest: F.conv2d(x, *rest).relu(), "CPU")
    library.impl("cudnn_convolution_add_relu", add_relu, "CPU")
    yield
    library._destroy()


@torch.no_grad()
def test_what_optimize_for_inference_makes_of_a_residual_block(fused_convolutions):
    def f(x, w, b, v):
        y = torch.cudnn_convolution_relu(x, w, b, [1, 1], [1, 1], [1, 1], 1)
        return torch.cudnn_convolution_add_relu(y, v, x, 0.5, b, [1, 1], [0, 0], [1, 1], 1)

    weights = make(8, 8, 3, 3) / 8, make(8), make(8, 8, 1, 1) / 4
    assert_serves(f, (make(2, 8, 5, 6), *weights), (make(3, 8, 7, 4), *weights))


def test_topk_serves_any_count():
    program = expression("(x / 0.7).topk(k)", "x, k: int")
    assert_matches_eager(program, *((make(3, n), k) for n, k in ((9, 2), (30, 7), (12, 12), (9, 3))), launches=None)
    assert jitfuse.counters()["plans"] == 1


def test_multinomial_draws_by_its_weights():
    weights = torch.tensor([0.0, 1.0, 3.0, 0.0, 6.0], device=DEVICE)
    drawn = expression("torch.multinomial(x * 2, 1)").scripted(weights.expand(20000, 5))
    shares = drawn.flatten().bincount(minlength=5) / 20000
    assert drawn.shape == (20000, 1) and shares[0] == shares[3] == 0
    assert_close(shares, weights / 10, rtol=0, atol=0.015)


def test_multinomial_draws_each_sample_anew_with_replacement():
    weights = torch.tensor([0.0, 1.0, 3.0, 0.0, 6.0], device=DEVICE)
    drawn = expression("torch.multinomial(x * 2, 20000, True)").scripted(weights)
    assert drawn.shape == (20000,)
    assert_close(drawn.bincount(minlength=5) / 20000, weights / 10, rtol=0, atol=0.015)


def test_multinomial_draws_from_what_is_left_without_replacement():
    weights = torch.tensor([0.0, 1.0, 3.0, 0.0, 6.0], device=DEVICE)
    scripted = expression("torch.multinomial(x * 2, 3)").scripted
    drawn = scripted(weights.expand(20000, 5))
    assert (drawn.sort().values == torch.tensor([1, 2, 4], device=DEVICE)).all()
    after_the_heaviest = drawn[drawn[:, 0] == 4, 1]
    assert len(after_the_heaviest) / 20000 == pytest.approx(0.6, abs=0.015)
    assert (after_the_heaviest == 2).float().mean().item() == pytest.approx(0.75, abs=0.02)
    with refused():
        scripted(weights[:2].expand(20000, 2))


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett"])
def test_windows(name):
    program = expression(f"x * torch.{name}_window(x.size(0), periodic, device=x.device)", "x, periodic: bool")
    for length, periodic in itertools.product((1, 2, 7, 400), (False, True)):
        assert_same(program.scripted, program.eager, make(length), periodic, launches=1)
