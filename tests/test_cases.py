"""The faults of other fusers in cases/."""

import pytest
import torch

import cases  # noqa: F401  (it fills CASES)
import jitfuse
from case import CASES
from check import check, observe
from harness import DEVICE

# These hold gradients, which the interpreter runs.
PARTLY_INTERPRETED = {name for name, case in CASES.items() if case.grad}


@pytest.mark.parametrize("name", sorted(CASES.keys() - PARTLY_INTERPRETED))
def test_fused_case(name):
    jitfuse.reset(torch.jit.script(CASES[name].function))
    check(CASES[name], "jitfuse", DEVICE)


@pytest.mark.parametrize("name", sorted(PARTLY_INTERPRETED))
def test_partly_interpreted_case(name):
    case = CASES[name]
    scripted = torch.jit.script(case.function)
    for index in range(len(case.calls(DEVICE))):
        want, want_layout = observe(case.function, case.calls(DEVICE)[index], case.grad)
        got, got_layout = observe(scripted, case.calls(DEVICE)[index], case.grad)
        torch.testing.assert_close(got, want, equal_nan=True)
        assert got_layout == want_layout
