"""Kernels in PyTorch's JIT log, in the format of its own fuser."""

import re

import pytest

import jitfuse
from harness import run_python

SCRIPT = """
def f(x, größe):
    return torch.tanh(x + größe).half()

jitfuse.enable()
{setup}
for _ in range(2):
    scripted = torch.jit.script(f)
    jitfuse.reset(scripted)
    scripted(torch.randn(64, 100, device=device), torch.randn(100, device=device))
counters = jitfuse.counters()
assert (counters["kernels_compiled"], counters["cache_hits"], counters["launches"]) == (1, 1, 2), counters
"""
ENTRY = re.compile(
    r"Fused TE CUDA kernel:\n(.*?)gpu_block_extents: \((\d+), 1, 1\)\ngpu_thread_extents: \((\d+), 1, 1\)\n", re.S
)


@pytest.mark.parametrize(
    ("setup", "variables"),
    [("", {"PYTORCH_JIT_LOG_LEVEL": ">>cuda_codegen"}), ("torch._C._jit_set_logging_option('>>cuda_codegen')", {})],
    ids=["variable", "call"],
)
def test_each_kernel_is_logged_when_compiled_and_when_cached(tmp_path, setup, variables):
    log = run_python(tmp_path, SCRIPT.format(setup=setup), **variables).stderr
    lines = re.findall(r"^\[DEBUG cuda_codegen.cpp:\d+\] (.*\n)", log, re.M)
    first, second = ENTRY.findall("".join(lines))
    assert first == second
    source, blocks, threads = first
    assert 6400 / 16 <= int(blocks) * int(threads) <= 6400 + int(threads)
    assert "// Operators: add, tanh, to\n" in source
    for absent in ("#include", "bfloat16", "wrapping_add", "größe"):
        assert absent not in source
    for architecture in (75, 80, 90):
        assert jitfuse._C.compile_with_nvrtc(source, architecture).startswith(b"\x7fELF")


def test_nothing_is_printed_with_logging_off(tmp_path):
    result = run_python(tmp_path, SCRIPT.format(setup=""), PYTORCH_JIT_LOG_LEVEL="")
    assert (result.stdout, result.stderr) == ("", "")


def test_a_gpu_that_nvrtc_does_not_know_gets_ptx():
    assert b".entry k" in jitfuse._C.compile_with_nvrtc('extern "C" __global__ void k() {}', 9990)


def test_a_failed_compilation_gives_the_log():
    with pytest.raises(RuntimeError, match=r"(?s)NVRTC_ERROR_COMPILATION.*nonsense"):
        jitfuse._C.compile_with_nvrtc("nonsense x;", 90)
