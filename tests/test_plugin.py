"""The pytest plugin, and jitfuse.testing."""

import pytest
import torch
from torch import nn

import jitfuse
from harness import DEVICE, expression, make, statements
from jitfuse.testing import assert_matches_eager

SHARED = f"""
import pytest, torch, jitfuse as package
from jitfuse._torchscript import script

@script
def f(x):
    return x.sin() * 2

def launches():
    before = package.counters()["launches"]
    f(torch.ones(5, device={DEVICE!r}))
    return package.counters()["launches"] - before
"""


def run(pytester, tests, *options):
    pytester.makepyfile(tests)
    return pytester.runpytest_subprocess("-p", "pytest_jitfuse", "-p", "no:cacheprovider", *options)


def test_it_is_inert_until_used(pytester):
    tests = "import sys\ndef test(): assert 'torch' not in sys.modules and 'jitfuse' not in sys.modules"
    run(pytester, tests).assert_outcomes(passed=1)


@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_fixture_and_marker_between_other_tests(pytester, options):
    tests = """
def test_before(): assert launches() == 0
def test_fixture(jitfuse): assert (launches(), jitfuse.counters()["launches"]) == (1, 1)
def test_between(): assert launches() == 0 and "jitfuse" not in str(torch.jit.last_executed_optimized_graph())
@pytest.mark.jitfuse(exclude="sin, mul")
def test_settings(): assert package.is_enabled() and launches() == 0
@pytest.mark.jitfuse
def test_marker(): assert launches() == 1
def test_after(): assert not package.is_enabled()
"""
    run(pytester, SHARED + tests, "--strict-markers", *options).assert_outcomes(passed=6)


def test_the_option_covers_a_suite_and_explains_a_failure(pytester):
    tests = """
f(torch.ones(5))  # at import, before jitfuse is on
def test_fused(): assert launches() == 1
def test_failing(): assert launches() == 7
"""
    result = run(pytester, SHARED + tests, "--jitfuse")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*jitfuse.explain of the last call*", "fused_sin_mul_*"])


def test_functions_and_modules_scripted_or_not():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.GELU()).to(DEVICE), make(6, 8)
    assert_matches_eager(model, x)
    assert_matches_eager(torch.jit.script(model), x)
    assert model[1].num_batches_tracked == 0
    assert_matches_eager(statements("return x.mul_(2)").scripted, x, kernels=1)
    assert_matches_eager(expression("x.softmax(1) * x").scripted, x.bfloat16().requires_grad_(), kernels=1)


@pytest.mark.parametrize(
    ("text", "expected", "message"),
    [
        ("x.sin().histc() * 2", {"kernels": 1}, r"(?s)launched 2 kernels, not 1.*aten::histc: it waits for the device"),
        ("x.histc()", {}, "launched 0 kernels, not at least one"),
        ("x.sin()", {"fallbacks": 1}, "fell back 0 times, not 1"),
    ],
)
@pytest.mark.cuts
def test_counts_are_checked(text, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_matches_eager(expression(text).scripted, make(9), **expected)


@pytest.mark.parametrize("in_backward", [False, True])
def test_wrong_values_and_gradients_are_found(tmp_path, in_backward):
    scripted, x = expression("(x * 3.25).sin()").scripted, make(9).requires_grad_()
    with jitfuse.configured(dump_dir=tmp_path, use_edited=True):
        assert_matches_eager(scripted, x)
        (source,) = (path for path in tmp_path.glob("*.cu") if ("backward" in path.name) == in_backward)
        source.write_text(source.read_text().replace("3.25f", "3.5f"))
        with pytest.raises(AssertionError, match="not close"):
            assert_matches_eager(scripted, x)
