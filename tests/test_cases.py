"""The faults of other fusers in cases/."""

import pytest
import torch

import cases  # noqa: F401  (it fills CASES)
import jitfuse
import more_cases  # noqa: F401
from case import CASES
from check import check
from harness import DEVICE


@pytest.mark.parametrize("name", sorted(CASES))
def test_fused_case(name):
    jitfuse.reset(torch.jit.script(CASES[name].function))
    check(CASES[name], "jitfuse", DEVICE)
