"""What the tests mean by "equal to eager", and how they make programs and inputs."""

import collections
import contextlib
import copy
import io
import math
import os
import subprocess
import sys
import textwrap

import pytest
import torch

import jitfuse
from jitfuse._copies import tensors, widened
from jitfuse.testing import assert_values_equal, describe

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.5, 3.0, -3.0, 1e-6, 30.0, -100.0, 6e4, math.inf, -math.inf, math.nan]
EXCUSED = collections.Counter()


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def make(*shape, dtype=torch.float32):
    if dtype.is_floating_point:
        return (2 * torch.randn(shape, dtype=torch.float64)).to(dtype).to(DEVICE)
    if dtype == torch.bool:
        return (torch.rand(shape) < 0.5).to(DEVICE)
    return torch.randint(-40 if dtype.is_signed else 0, 40, shape).to(dtype).to(DEVICE)


def special_values(dtype):
    if dtype.is_floating_point:
        return torch.tensor(SPECIAL, dtype=torch.float64).to(dtype).to(DEVICE)
    if dtype == torch.bool:
        return torch.tensor([False, True] * 8, device=DEVICE)
    limits = torch.iinfo(dtype)
    values = [0, 1, 2, 3, 5, 7, 8, 31, 64, 100, limits.max, limits.max - 1, limits.min + 1, -1, -2, -7]
    return torch.tensor(values).to(dtype).to(DEVICE)


class Program:
    """A function `f` that is given as text, so that tables and generators can write it."""

    def __init__(self, source):
        self.source = textwrap.dedent(source)
        scope = {"torch": torch, "Tensor": torch.Tensor, "List": list, "Dict": dict}
        exec(self.source, scope)
        self.eager = scope["f"]
        self.unit = torch.jit.CompilationUnit(self.source)
        self.scripted = self.unit.f


def expression(text, parameters="x"):
    return Program(f"def f({parameters}):\n    return {text}\n")


def fresh_script(program):
    """A copy with an executor of its own, since `torch.jit.script` caches by function."""
    archive = io.BytesIO()
    torch.jit.save(torch.jit.script(program), archive)
    archive.seek(0)
    return torch.jit.load(archive)


def both_forms(program):
    """The scripted and the eager form of a `Program`, a function or a module."""
    return (program.scripted, program.eager) if isinstance(program, Program) else (fresh_script(program), program)


def arguments_of(call):
    """A call is written as a tensor, or as a tuple of arguments."""
    return call if isinstance(call, tuple) else (call,)


def copier(device=None):
    """A function that copies tensors to `device`, or to their own. The copies lie and overlap as the originals do.

    Unlike `copy.deepcopy`, it keeps the conjugate bit.
    """
    storages, copies = {}, {}

    def copy_of(tensor):
        storage, target = tensor.untyped_storage(), device or tensor.device
        if storage._cdata not in storages:
            whole = tensor.new_empty(0, dtype=torch.uint8).set_(storage)
            storages[storage._cdata] = whole.to(target, copy=True).untyped_storage()
        if id(tensor) not in copies:
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            plain = tensor.new_empty(0, device=target).set_(storages[storage._cdata], *layout)
            copies[id(tensor)] = plain.conj() if tensor.is_conj() else plain
        return copies[id(tensor)]

    return copy_of


@contextlib.contextmanager
def excused():
    """What falls back or is cut in the block does not count against the test."""
    with counting() as counted:
        yield
    EXCUSED.update(counted)


@contextlib.contextmanager
def refused(errors=(RuntimeError, torch.jit.Error)):
    """The block must raise. It is the interpreter that does so."""
    with excused(), pytest.raises(errors):
        yield


@contextlib.contextmanager
def saving_freely():
    jitfuse.save_as_eager(False)
    try:
        yield
    finally:
        jitfuse.save_as_eager()


@contextlib.contextmanager
def unfused():
    """Turns jitfuse off for the block, so that TorchScript's interpreter is the reference."""
    with excused(), jitfuse.enabled():
        jitfuse.disable()
        yield


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def logging_kernels():
    torch._C._jit_set_logging_option(">>cuda_codegen")
    try:
        yield
    finally:
        torch._C._jit_set_logging_option("")


@contextlib.contextmanager
def counting():
    """Gives a dict that holds, after the block, how far each counter went up in it."""

    def read():
        others = (jitfuse.cuts, jitfuse.library_steps, jitfuse.replays)
        return jitfuse.counters() | {counter.__name__: counter() for counter in others}

    before, change = read(), {}
    yield change
    change.update({name: value - before[name] for name, value in read().items()})


def assert_same(scripted, eager, *arguments, launches=None, fallbacks=0):
    """One call is equal to eager, with so many launches, or with at least one."""
    want = eager(*arguments)
    with counting() as counted:
        got = scripted(*arguments)
    assert counted["fallbacks"] == fallbacks
    assert counted["launches"] > 0 if launches is None else counted["launches"] == launches
    assert describe(got, arguments) == describe(want, arguments)
    assert_values_equal(got, want, lambda: eager(*widened(arguments)))
    return got


def assert_matches_eager(program, *calls, launches=1, fallbacks=0):
    """Makes each of the `calls` on one scripted copy of `program`."""
    scripted, eager = both_forms(program)
    for call in calls:
        assert_same(scripted, eager, *arguments_of(call), launches=launches, fallbacks=fallbacks)
    return scripted


def versions(tree):
    return [None if t.is_inference() else t._version for t in tensors(tree)]


def whole_storages(tree):
    """Each tensor's storage from end to end, so that a write beside the tensor shows too."""
    return [t.as_strided([t.untyped_storage().nbytes() // t.element_size()], [1], 0) for t in tensors(tree)]


def assert_same_effects(scripted, eager, *arguments, launches=None, cuts=0):
    """As `assert_same` for a call that writes: each side gets copies, which overlap as the arguments do."""

    def outcome(function, given):
        before = versions(given)
        results = function(*given)
        written = [now if then is None else now - then for now, then in zip(versions(given), before, strict=True)]
        return [results, whole_storages(given)], {**describe(results, given), "versions": [written, versions(results)]}

    want, want_facts = outcome(eager, copy.deepcopy(arguments))
    with counting() as counted:
        got, got_facts = outcome(scripted, copy.deepcopy(arguments))
    assert (counted["fallbacks"], counted["cuts"]) == (0, cuts)
    assert counted["launches"] > 0 if launches is None else counted["launches"] == launches
    assert got_facts == want_facts
    assert_values_equal(got, want, lambda: outcome(eager, widened(copy.deepcopy(arguments)))[0])


def assert_effects_match_eager(program, *calls, launches=1, cuts=0):
    for call in calls:
        assert_same_effects(program.scripted, program.eager, *arguments_of(call), launches=launches, cuts=cuts)


def statements(text, parameters="x"):
    """A program of statements that are separated by semicolons."""
    return Program(f"def f({parameters}):\n" + "".join(f"    {line.strip()}\n" for line in text.split(";")))


def run_python(folder, source, status=0, under=(), **variables):
    """Runs a script in a new process, where `device` is defined and jitfuse is imported but off."""
    path = folder / "script.py"
    prelude = f"import torch, jitfuse._torchscript\njitfuse._torchscript.restore_names(); device = {DEVICE!r}\n"
    path.write_text(prelude + textwrap.dedent(source))
    emulate = {"JITFUSE_EMULATE": "1"} if DEVICE == "cpu" else {}
    result = subprocess.run(
        [*under, sys.executable, "-W", "ignore::DeprecationWarning", "-W", "ignore:`torch.jit.", path],
        env={**os.environ, **emulate, **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return result


def shared_library(folder, source, *options):
    """Compiles C++, and gives the library's path."""
    (folder / "library.cpp").write_text(source)
    subprocess.run(
        ["c++", "-O2", "-shared", "-fPIC", *options, "library.cpp", "-o", "library.so"], cwd=folder, check=True
    )
    return str(folder / "library.so")


def messages(text):
    """The debug stream's messages, as pairs of heading and text. The last must be whole."""
    assert text.endswith("\n\n") or "== jitfuse: " not in text
    return [tuple(each.split("\n", 1)) for each in text.split("== jitfuse: ")[1:]]


def dumped(capfd, stage):
    return [text for heading, text in messages(capfd.readouterr().err) if heading.split()[0] == stage]
