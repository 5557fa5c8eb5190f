"""What the tests mean by "gradients equal to eager's"."""

import torch
from torch.utils._pytree import tree_map_only

from harness import (
    arguments_of,
    assert_values_equal,
    both_forms,
    counting,
    describe,
    make,
    tensors,
    widened,
)


def leaf(*shape, dtype=torch.float32):
    return make(*shape, dtype=dtype).requires_grad_()


def on_both(program, observe, *arguments):
    """`observe` takes a function and copies of the arguments, and gives tensors that must be as in eager."""

    def copies():
        return [each.detach().clone().requires_grad_(each.requires_grad) for each in arguments]

    want = observe(program.eager, *copies())
    with counting() as counted:
        got = observe(program.scripted, *copies())
    assert counted["launches"] > 0 and counted["fallbacks"] == counted["cuts"] == 0
    torch.testing.assert_close(got, want)


def is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def leaves_of(arguments):
    """The same memory, where every floating tensor is a leaf that requires a gradient."""
    return tree_map_only(torch.Tensor, lambda t: t.detach().requires_grad_(is_inexact(t)), arguments)


def weights_like(tensor, salt):
    """An incoming gradient that is irregular, exact in every dtype, and the same on each side."""
    steps = torch.arange(tensor.numel(), dtype=torch.float64).add(salt).reshape(tensor.shape)
    values = (steps * 1.7).sin().mul(8).round().add(0.5).div(8)
    if tensor.is_complex():
        values = torch.complex(values, (steps * 0.9).cos().mul(8).round().div(8))
    return values.to(tensor.dtype).to(tensor.device)


def derivatives(outputs, leaves, order):
    """For each order up to `order`, the gradient of each leaf or None, and the counters of that pass.

    The first incoming gradients are leaves of the later orders.
    """
    leaves = list(leaves)
    for step in range(order):
        tracked = {at: each for at, each in enumerate(outputs) if each is not None and each.requires_grad}
        again, outputs = step + 1 < order, list(tracked.values())
        seeds = [weights_like(each, 3 * at + step).requires_grad_(again) for at, each in tracked.items()]
        with counting() as counted:
            found = torch.autograd.grad(outputs, leaves, seeds, create_graph=again, allow_unused=True) if seeds else ()
        outputs = found or [None] * len(leaves)
        yield outputs, counted
        leaves = leaves + seeds if step == 0 else leaves


def assert_gradients_equal(got, want, exact):
    """Where eager has no gradient there must be none, since an optimizer skips only that."""
    for at, theirs in enumerate(want):
        ours = got[at] if at < len(got) else None
        if theirs is None:
            assert ours is None, f"leaf {at} has a gradient, but none in eager"
        else:
            assert ours is not None, f"leaf {at} has no gradient"
            assert_values_equal(ours.detach().cpu(), theirs.detach().cpu(), lambda at=at: exact()[at].detach().cpu())


def assert_same_gradients(scripted, eager, *arguments, order=2, launches=None, cuts=0):
    """One call and its derivatives are equal to eager's. `launches` has a count for each of the first passes."""

    def outcome(function, given):
        given = leaves_of(given)
        with counting() as counted:
            results = function(*given)
        passes = derivatives(tensors(results), [t for t in tensors(given) if t.requires_grad], order)
        return describe(results, given), [(tensors(results), counted), *passes]

    want_facts, want = outcome(eager, arguments)
    got_facts, got = outcome(scripted, arguments)
    assert got_facts == want_facts
    for step, ((ours, counted), (theirs, _)) in enumerate(zip(got, want, strict=True)):
        assert (counted["fallbacks"], counted["cuts"]) == (0, cuts if step == 0 else 0)
        assert_gradients_equal(ours, theirs, lambda step=step: outcome(eager, widened(arguments))[1][step][0])
    counts = tuple(counted["launches"] for _, counted in got)
    assert counts[: len(launches)] == launches if launches else counts[0] > 0


def assert_gradients_match_eager(program, *calls, **expected):
    scripted, eager = both_forms(program)
    for call in calls:
        assert_same_gradients(scripted, eager, *arguments_of(call), **expected)
