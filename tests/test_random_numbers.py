"""Random numbers in kernels: their distributions, their independence, and PyTorch's generator.

Each statistic may be 5 standard deviations off, and the seeds are fixed.
"""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from harness import DEVICE, counting, describe, expression, make, saving_freely, statements

COUNT = 1 << 16
F64 = torch.float64


def drawn(program, *arguments, launches=1):
    """The result of a call that is fused, and laid out as eager's."""
    with counting() as counted:
        result = program.scripted(*arguments)
    assert (counted["launches"], counted["fallbacks"], counted["cuts"]) == (launches, 0, 0)
    with torch.random.fork_rng():
        assert describe(result, arguments) == describe(program.eager(*arguments), arguments)
    return result


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def assert_uniform(x, slack=0.0):
    """Kolmogorov and Smirnov's test."""
    x = x.double().flatten().sort()[0]
    steps = (torch.arange(len(x), device=DEVICE) + 0.5) / len(x)
    assert (x - steps).abs().max() < 2.7 / math.sqrt(len(x)) + slack


def assert_independent(a, b):
    """Of two uniform samples: a chi-squared test over 8 by 8 cells."""
    cells = torch.bincount(((a * 8).long() * 8 + (b * 8).long()).flatten(), minlength=64)
    expected = a.numel() / 64
    assert ((cells - expected).square() / expected).sum() < 63 + 6 * math.sqrt(2 * 63)


def assert_rate(hits, probability):
    assert abs(hits.double().mean() - probability) <= 5 * math.sqrt(probability * (1 - probability) / hits.numel())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, F64])
def test_distributions(dtype):
    program = expression(
        "torch.rand_like(x), torch.rand(x.shape, dtype=x.dtype, device=x.device), x.clone().uniform_(-1.0, 3.0), "
        "torch.randn_like(x), torch.randn(x.shape, dtype=x.dtype, device=x.device), x.clone().normal_(2.0, 0.5), "
        "torch.bernoulli(x * 0.25), torch.bernoulli(x, 0.01), x.clone().bernoulli_(0.75)"
    )
    *continuous, quarter, rare, most = (each.double() for each in drawn(program, ones(COUNT, dtype=dtype)))
    unit, other, wide, first, second, shifted = continuous
    for x in (unit, other, (wide + 1) / 4):
        assert x.min() >= 0 and x.max() < 1
    for x in (unit, other, (wide + 1) / 4, *(torch.special.ndtr(z) for z in (first, second, (shifted - 2) * 2))):
        assert_uniform(x, torch.finfo(dtype).eps)
    assert_rate(first.abs() > 3, 0.0027)
    for hits, probability in ((quarter, 0.25), (rare, 0.01), (most, 0.75)):
        assert_rate(hits, probability)
    assert dtype != F64 or (unit != unit.float()).any()


def test_independence_of_elements_operators_calls_and_eager():
    program, x = expression("torch.rand_like(x), torch.rand_like(x)"), ones(256, 256)
    first, second = drawn(program, x)
    eager = torch.rand_like(x)
    later = drawn(program, x)[0]
    for other in (second, later, eager):
        assert_independent(first, other)
    for distance in (1, 2, 4, 256):
        assert_independent(first, first.flatten().roll(distance).view_as(first))
    assert len(torch.cat([first, second, later, eager]).unique()) > 0.98 * 4 * x.numel()


def test_the_generator_is_followed_and_advanced():
    program, x = expression("torch.randn_like(x) + x"), ones(100)
    generator = torch.cuda if DEVICE == "cuda" else torch
    torch.manual_seed(5)
    first, state, second, after = drawn(program, x), generator.get_rng_state(), drawn(program, x), torch.rand_like(x)
    assert not torch.equal(first, second)
    generator.set_rng_state(state)
    assert torch.equal(drawn(program, x), second)
    assert torch.equal(torch.rand_like(x), after)
    torch.manual_seed(5)
    assert torch.equal(drawn(program, x), first)  # so the first call's rehearsal drew nothing
    torch.manual_seed(6)
    assert not torch.equal(drawn(program, x), first)


@pytest.mark.parametrize("width", [64, 37])
def test_the_same_state_gives_the_same_numbers_in_every_schedule(width):
    results = []
    for use in ("r + x", "r.softmax(1)", "r.sum(0)", "r.t().contiguous()"):
        torch.manual_seed(1)
        program = statements(f"r = torch.rand_like(x); return r, {use}")
        results.append(program.scripted(ones(48, width)))
        torch.testing.assert_close(results[-1][1], eval(use, {"r": results[-1][0], "x": 1}))
    assert all(torch.equal(each[0], results[0][0]) for each in results)


@pytest.mark.falls_back
def test_dropout_at_each_rate():
    program, x = expression("torch.dropout(x * 2, p, train)", "x, p: float, train: bool"), ones(COUNT)
    for rate in (0.1, 0.9, 0.0, 1.0):
        result = drawn(program, x, rate, True)
        assert_rate(result == 0, rate)
        torch.testing.assert_close(result[result != 0], torch.full_like(x, 2 / max(1 - rate, 1e-9))[result != 0])
    with counting() as counted:
        drawn(program, x, 0.3, True)
    assert counted["plans"] == counted["kernels_compiled"] == 0
    assert torch.equal(drawn(program, x, 0.5, False), x * 2)
    with pytest.raises(RuntimeError, match="dropout probability has to be between 0 and 1"):
        program.scripted(x, 1.5, True)


def test_other_dropouts():
    x = torch.randn(64, 256, 4, device=DEVICE)
    channels = drawn(expression("torch.feature_dropout(x, 0.25, True)"), x) == 0
    assert torch.equal(channels.all(-1), channels.any(-1))
    assert_rate(channels[..., 0], 0.25)
    alpha = drawn(expression("torch.alpha_dropout(x, 0.2, True)"), x)
    assert abs(alpha.mean()) < 0.02 and abs(alpha.std() - 1) < 0.02
    assert_rate(drawn(expression("torch.dropout_(x * 2, 0.5, True)"), x) == 0, 0.5)


def test_backward_draws_the_mask_again():
    program, x = expression("torch.dropout(x, 0.4, True).square()"), (ones(64, 40) + make(40).abs()).requires_grad_()
    saved = []
    with saving_freely(), torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        first = program.scripted(x)
    second = program.scripted(x)
    assert [each.data_ptr() for each in saved if each.numel() > 2] == [x.data_ptr()]
    for result in (first, second):
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        torch.testing.assert_close(slope, 2 * result / x)
        torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], 2 * result / x / x)


def test_a_draw_has_a_gradient_of_zero():
    x = make(50).requires_grad_()
    result = drawn(expression("torch.normal(x, 2.0) + torch.bernoulli(x.sigmoid())"), x)
    assert not torch.autograd.grad(result.sum(), x)[0].any()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_the_mask(reentrant):
    program, x = expression("torch.dropout(x.exp(), 0.5, True)"), make(500).requires_grad_()
    result = checkpoint(program.scripted, x, use_reentrant=reentrant)
    torch.rand_like(x)
    result.sum().backward()
    torch.testing.assert_close(x.grad, result)


@pytest.mark.gpu
def test_each_replay_of_a_callers_graph_draws_anew():
    program, x = expression("torch.rand_like(x) * x, torch.rand_like(x) * x"), ones(COUNT)
    torch.manual_seed(3)
    plain = [drawn(program, x) for _ in range(2)]
    graph = torch.cuda.CUDAGraph()
    with counting() as counted, torch.cuda.graph(graph):
        results = program.scripted(x)
    assert (counted["launches"], counted["fallbacks"]) == (1, 0)
    torch.manual_seed(3)
    for expected in plain:
        graph.replay()
        assert all(map(torch.equal, results, expected))
    assert_independent(plain[0][0], results[0])
    assert_independent(*results)


@pytest.mark.gpu
def test_backward_in_a_graph_of_its_own_uses_forwards_mask():
    program, x = expression("torch.dropout(x.exp(), 0.5, True)"), make(500).requires_grad_()
    graphed = torch.cuda.make_graphed_callables(lambda x: program.scripted(x), (x.detach().clone().requires_grad_(),))
    masks = []
    for _ in range(2):
        result = graphed(x)
        torch.rand_like(x)
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], result)
        masks.append(result == 0)
    assert not torch.equal(*masks)
