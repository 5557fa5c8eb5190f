"""First and second derivatives of each sample of the database run fused and equal eager's."""

import random

import pytest
import torch

from gradients import assert_gradients_equal, derivatives
from harness import DEVICE, name_of, tensors
from opinfo.catalog import THINNED, UNFILLED
from opinfo.checks import WIDER, Checker, private_copy
from opinfo.scripting import Script
from opinfo.skips import GRADIENT_SKIPS, Kind, skip_for
from opinfo.trials import ENTRIES, Trial, dtypes_of, short

pytestmark = pytest.mark.filterwarnings("ignore:(?!jitfuse)")

#: How many orders to compare, and one in how many samples a full run takes. The rules are the same for all real
#: dtypes, and 16 bits add only where they round.
DEPTHS = {torch.float64: (2, 1), torch.complex128: (2, 2), torch.bfloat16: (1, 4)}
#: A drawn run takes one entry in so many.
DRAWN_ENTRIES = 5

# The checks judge each call by itself.
pytestmark = [pytest.mark.falls_back, pytest.mark.cuts]


def differentiable_dtypes(entry):
    if not entry.supports_autograd or short(entry.name) in UNFILLED:
        return []
    return [each for each in DEPTHS if each in dtypes_of(entry) and each in entry.supported_backward_dtypes(DEVICE)]


def pytest_generate_tests(metafunc):
    cases = [(name, dtype) for name, entry in ENTRIES.items() for dtype in differentiable_dtypes(entry)]
    if metafunc.config.getoption("--opinfo", "1") != "all":
        draw = random.Random(metafunc.config.getoption("--opinfo-seed", 0))
        cases = draw.sample(cases, len({name for name, _ in cases}) // DRAWN_ENTRIES)
    metafunc.parametrize("name, dtype", [pytest.param(*case, id=f"{case[0]}-{name_of(case[1])}") for case in cases])


def passes_of(trial, call, order):
    """Calls a copy of the trial. Gives the counters of that, the results, and then each order's gradients."""
    wanted = [tensor.requires_grad for tensor in trial.tensors]
    copy = private_copy(trial.map(torch.Tensor.detach))
    leaves = [tensor.requires_grad_() for tensor, wants in zip(copy.tensors, wanted, strict=True) if wants]
    results, counted = call(copy)
    return [(tensors(results), counted), *derivatives(tensors(results), leaves, order)]


def check(checker, trial):
    skip = skip_for(trial) or skip_for(trial, GRADIENT_SKIPS)
    if skip and skip.kind is not Kind.CUT:
        return f"skipped, {skip.kind.value}"

    def in_eager(copy):
        return copy.eager(), None

    def scripted(copy):
        script = Script(copy.name, copy.form, copy.args, copy.kwargs)
        return checker.function(script.source)(script.arguments)

    def exact(step):
        wide = trial.map(lambda t: t.detach().to(WIDER.get(t.dtype, t.dtype)).requires_grad_(t.requires_grad))
        return passes_of(wide.map(lambda dtype: WIDER.get(dtype, dtype), torch.dtype), in_eager, step)[step][0]

    for order in range(DEPTHS[trial.dtype][0], -1, -1):
        try:
            want = passes_of(trial, in_eager, order)
            break
        except RuntimeError:
            if order == 0:
                return "skipped, eager refuses the call"
    got = passes_of(trial, scripted, order)
    assert [t.requires_grad for t in got[0][0]] == [t.requires_grad for t in want[0][0]], "requires_grad differs"
    for step, ((ours, counted), (theirs, _)) in enumerate(zip(got, want, strict=True)):
        try:
            assert_gradients_equal(ours, theirs, lambda step=step: exact(step))
        except AssertionError as error:
            raise AssertionError(f"order {step}: {error}") from None
        assert skip or counted["fallbacks"] == 0, f"order {step} fell back"
    if skip or order == 0 or not all(tensor.numel() for tensor in trial.tensors + want[0][0]):
        return f"skipped, {Kind.CUT.value}"
    assert got[0][1]["cuts"] == 0, "it cut the plan"
    return f"fused, to order {order}"


def test_derivatives(name, dtype, run, pytestconfig):
    random.seed(0)  # some samples draw from it
    entry, draw, checker = ENTRIES[name], random.Random(name), Checker()
    samples = list(entry.sample_inputs_func(entry, DEVICE, dtype, True))
    count = pytestconfig.getoption("--opinfo", "1")
    count = -(-len(samples) // (DEPTHS[dtype][1] * THINNED.get(short(entry.name), 1))) if count == "all" else int(count)
    chosen = sorted(draw.sample(range(len(samples)), min(count, len(samples))))
    trials = (Trial.of(entry, dtype, samples[at].noncontiguous() if at % 3 == 2 else samples[at]) for at in chosen)
    run((trial for trial in trials if any(t.requires_grad for t in trial.tensors)), lambda t: check(checker, t))
