"""`requires_grad_` and `torch.autograd.grad` inside a script."""

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import jitfuse
from gradients import leaf
from harness import DEVICE, counting, describe, fresh_script, make, refused


def slope_of(y, x, keeps: bool = False):
    slope = torch.autograd.grad([y], [x], create_graph=keeps)[0]
    assert slope is not None
    return slope


def potential(x, pairs, w, trains: bool):
    x.requires_grad_()
    strain = torch.zeros(3, 3, dtype=x.dtype, device=x.device).requires_grad_()
    moved = x + x @ (strain + strain.t())
    lengths = (moved[pairs[0]] - moved[pairs[1]]).norm(2, dim=1, keepdim=True)
    energy = (lengths * w[0] + w[1]).tanh().square().sum(1)
    ones: list[Tensor | None] = [torch.ones_like(energy)]
    slope, stress = torch.autograd.grad([energy], [x, strain], ones, retain_graph=trains, create_graph=trains)
    assert slope is not None and stress is not None
    return energy, -slope, stress


def pairs_of(atoms):
    return torch.combinations(torch.arange(atoms, device=DEVICE)).t().contiguous()


def engine_calls(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    return [each.name for each in profile.function_events if "autograd::engine" in each.name]


@pytest.mark.parametrize("given", [make, leaf])
def test_energy_forces_and_stress_are_one_plan_that_saves_nothing(given):
    scripted, w, saved = fresh_script(potential), make(2, 5), []
    with counting() as counted, torch.autograd.graph.saved_tensors_hooks(saved.append, lambda each: each):
        results = [(x := given(n, 3), scripted(x, pairs_of(n), w, False)) for n in (6, 9, 7)]
    assert counted["plans"] == 1 and saved == []
    for x, got in results:
        assert x.requires_grad and x.is_leaf and x.grad is None
        want = potential(x, pairs_of(len(x)), w, False)
        assert_close(got, want, rtol=1e-4, atol=1e-4)
        assert describe(got, [x]) == describe(want, [x])
    assert engine_calls(lambda: scripted(given(8, 3), pairs_of(8), w, False)) == []


def test_training_on_forces_takes_the_next_derivatives():
    x, w, found = make(6, 3, dtype=torch.float64), leaf(2, 5, dtype=torch.float64), []
    for each in (fresh_script(potential), potential):
        own = x.clone()
        loss = sum(result.square().sum() for result in each(own, pairs_of(6), w, True))
        first = torch.autograd.grad(loss, [w, own], create_graph=True)
        found.append((first, torch.autograd.grad(first[0].sin().sum(), [w, own])))
    assert_close(*found)


def test_what_the_script_has_freed_raises_and_the_rest_does_not():
    def f(x, bias):
        x = x.detach().requires_grad_()
        energy = x.sin().sum() + bias
        return energy, slope_of(energy, x) * bias, x

    for each in (fresh_script(f), f):
        x, bias = make(5), leaf()
        energy, scaled, inner = each(x, bias)
        assert inner.is_leaf and inner.requires_grad and not x.requires_grad
        assert_close(torch.autograd.grad(energy + scaled.sum(), bias)[0], 1 + x.cos().sum())
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            energy.backward()


def test_a_leaf_that_the_script_makes_gets_its_gradient():
    def f(x):
        inner = (x * 2).requires_grad_()
        return inner, inner[1:].exp().sum()

    inner, total = fresh_script(f)(make(5))
    total.backward()
    assert_close(inner.grad, torch.cat([inner.new_zeros(1), inner.detach()[1:].exp()]))


def test_steps_of_descent_and_second_derivatives_are_one_plan():
    def f(x):
        for _ in range(3):
            x = x.detach().requires_grad_()
            slope = slope_of((x.sin() * x).sum(), x, True)
            x = x - 0.1 * slope / (1 + slope_of(slope.square().sum(), x).abs())
        return x.detach()

    x = make(7)
    with counting() as counted:
        assert_close(fresh_script(f)(x), f(x))
    assert counted["plans"] == 1


def test_an_unused_input_gets_none():
    def f(x, y):
        return torch.autograd.grad([x.exp().sum() * y.detach().sum()], [x, y], allow_unused=True)

    x, y = leaf(4), leaf(4)
    assert_close(fresh_script(f)(x, y), list(f(x, y)))


def through_both(x, y):
    return slope_of((x.sin() * y).sum(), x)


@pytest.mark.cuts
@pytest.mark.parametrize("verifies", [False, True])
def test_ways_that_lead_outside_the_plan_are_the_engines(verifies):
    with jitfuse.configured(verify=verifies):
        lead_outside()


def lead_outside():
    scripted, x, seen = fresh_script(through_both), leaf(5), []
    with counting() as counted:
        assert_close(scripted(x, y := leaf(5)), through_both(x, y))
    assert counted["cuts"] == 0
    for other in (lambda: x, lambda: x.exp(), lambda: x.detach(), lambda: x[:]):
        assert_close(scripted(x, other()), through_both(x, other()))
    x.register_hook(lambda gradient: seen.append(gradient) or gradient * 2)
    assert_close(scripted(x, y), through_both(x, y))
    assert len(seen) == 2


@pytest.mark.cuts
def test_a_write_to_the_memory_of_a_new_leaf_is_seen():
    def f(x):
        y = x * 2
        early = y[1:]
        inner = y.detach().requires_grad_()
        y.add_(1)
        return slope_of(inner.square().sum(), inner), early

    x = make(4)
    assert_close(fresh_script(f)(x), f(x))


def test_a_second_pass_through_a_freed_graph_raises():
    def f(x):
        y = x.exp().sum()
        return slope_of(y, x) + slope_of(y, x)

    with refused():
        fresh_script(f)(leaf(3))


def test_a_checkpoint_recomputes_a_call_that_has_made_its_argument_a_leaf():
    def f(x, w):
        return (x.requires_grad_() * w).sin().exp().sum()

    x, w = make(6), leaf(6)
    checkpoint(fresh_script(f), x, w, use_reentrant=False).backward()
    assert_close((x.grad, w.grad), torch.autograd.grad(f(x, w), (x, w)))
