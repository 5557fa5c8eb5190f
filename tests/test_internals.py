"""What jitfuse relies on in PyTorch beyond its interface, and a release may change; see csrc/eager/internals.h."""

import ctypes
import re
import threading
from pathlib import Path

import pytest
import torch
from torch.utils import checkpoint

import jitfuse
from harness import expression, make
from jitfuse._checkpoint import journal_of

INTERNALS = "".join(path.read_text() for path in (Path(__file__).parents[1] / "csrc" / "eager").glob("internals.*"))


@pytest.mark.skipif(torch.version.cuda is None, reason="this torch has no CUDA library")
def test_pytorch_has_the_cuda_symbols_that_are_looked_up():
    """The linker does not check them, and the emulator never asks for them. A look-up may have one for each release."""
    lookups = [names for statement in INTERNALS.split(";") if (names := re.findall(r'"(_Z\w+)"', statement))]
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cuda.so"))
    assert lookups
    assert [names for names in lookups if not any(hasattr(library, name) for name in names)] == []


def users_lines(function):
    (kernel,) = jitfuse.explain(torch.jit.script(function), make(3, 4)).kernels
    return {(line.file, line.number - function.__code__.co_firstlineno) for line in kernel.lines}


def test_torchscripts_own_functions_are_known_by_their_text():
    def reflected(x):
        return (2 * x).sin() + (3 - x) * (1 / x)

    assert users_lines(reflected) == {(__file__, 1)}


def test_pytorchs_layers_and_functions_are_known_by_their_paths():
    def layered(x):
        return torch.nn.functional.silu(x) * torch.norm(x, 2, [1], True)

    assert users_lines(layered) == {(__file__, 1)}


def test_a_recomputation_ends_with_the_exception_that_is_looked_for():
    (name,) = re.findall(r'kCheckpointStop = "(\w+)"', INTERNALS)
    assert issubclass(getattr(checkpoint, name), Exception)


def test_the_hooks_of_a_checkpoint_lead_to_its_frame():
    hooks = []

    def layer(x):
        hooks.append(torch._C._autograd._top_saved_tensors_default_hooks(True)[0])
        return x.sin()

    checkpoint.checkpoint(layer, make(3).requires_grad_(), use_reentrant=False).sum().backward(retain_graph=True)
    forward, recomputation = hooks
    assert journal_of(forward) is not None
    assert "frame" in forward.__code__.co_freevars
    assert "target_frame_ref" in getattr(recomputation, "__wrapped__", recomputation).__code__.co_freevars


@pytest.mark.parametrize("call", ["inner(x)", "torch.jit.wait(torch.jit.fork(inner, x))"])
def test_the_executor_runs_the_graph_that_it_is_given(call):
    """From Python and from a fork; test_host.py calls from C++."""
    unit = torch.jit.CompilationUnit(f"def inner(x):\n    return x.sin() * 2\ndef f(x):\n    return {call}\n")
    x = make(5)
    torch.testing.assert_close(unit.f(x), x.sin() * 2)
    assert jitfuse.counters()["launches"] == 1
    assert "jitfuse" not in str(unit.f.graph)


def test_a_function_keeps_the_plan_that_it_is_given():
    program = expression("x.sin() * 2")
    for _ in range(4):  # TorchScript would have profiled and optimised by now
        program.scripted(make(5))
    assert (jitfuse.counters()["regions"], jitfuse.counters()["launches"]) == (1, 4)


def test_proc_says_whether_a_thread_runs():
    status = Path(f"/proc/self/task/{threading.get_native_id()}/stat").read_text()
    assert status[status.rindex(")") :].startswith(") R")
