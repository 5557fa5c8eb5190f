"""The faults of other fusers in cases/."""

import pytest
import torch

import cases  # noqa: F401  (it fills CASES)
import jitfuse
import more_cases  # noqa: F401
from case import CASES
from check import check
from harness import DEVICE

#: They call an operator that has no lowering.
CUT = {"as_strided_sees_eager_layout"}
NAMES = [pytest.param(name, marks=[pytest.mark.cuts] * (name in CUT)) for name in sorted(CASES)]


@pytest.mark.parametrize("name", NAMES)
def test_fused_case(name):
    jitfuse.reset(torch.jit.script(CASES[name].function))
    check(CASES[name], "jitfuse", DEVICE)
