"""What is asserted of one trial."""

import re

import torch

from harness import assert_values_equal, copier, counting, describe, tensors, unfused
from opinfo.catalog import UNFILLED, WRITERS
from opinfo.scripting import Script, Unscriptable, compile_script
from opinfo.skips import Kind, skip_for

#: A region holds 256 plans, and the samples of some operators need more.
MOST_PLANS = 200
QUERIES = {"aten::dim", "aten::size", "aten::numel", "aten::len", "aten::__is__", "aten::__isnot__"}
WIDER = {
    **dict.fromkeys([torch.float16, torch.bfloat16, torch.float32], torch.float64),
    torch.complex64: torch.complex128,
}


def left_outside(block):
    """The operators on tensors that no region holds."""
    for node in block.nodes():
        takes_tensors = any("Tensor" in str(value.type()) for value in (*node.inputs(), *node.outputs()))
        if node.kind().startswith("aten::") and node.kind() not in QUERIES and takes_tensors:
            yield node.kind()
        for inner in node.blocks():
            yield from left_outside(inner)


class Function:
    """A scripted function, and what capture made of it."""

    def __init__(self, source):
        self.scripted = compile_script(source)
        self.plans = 0
        self.outside = None

    def __call__(self, arguments):
        torch.manual_seed(42)  # as OpInfo does for an operator that may draw
        with counting() as counted:
            results = self.scripted(*arguments)
        self.plans += counted["plans"]
        if self.outside is None:
            graph = torch.jit.last_executed_optimized_graph()
            self.outside = sorted(set(left_outside(graph)))
            self.has_region = graph.findNode("jitfuse::Region") is not None
        return results, counted


def private_copy(trial):
    """The same call on other memory, where tensors overlap as they did."""
    return trial.map(copier())


def exact_result(trial):
    wide = private_copy(trial).map(lambda tensor: tensor.to(WIDER.get(tensor.dtype, tensor.dtype)))
    wide = wide.map(lambda dtype: WIDER.get(dtype, dtype), torch.dtype)
    return on_host(wide.eager(), wide.tensors)


def on_host(*trees):
    """Comparing there spares the GPU, which all workers share, a dozen launches."""
    return [tensor.cpu() for tensor in tensors(trees)]


def message_of(error):
    return str(error).strip().splitlines()[0]


class Checker:
    """Checks trials one after another. Those with the same source share a function, and so its plans."""

    def __init__(self):
        self.functions = {}

    def function(self, source):
        if source not in self.functions or self.functions[source].plans >= MOST_PLANS:
            self.functions[source] = Function(source)
        return self.functions[source]

    def check(self, trial):
        """Asserts all that the table of skips does not excuse, and says how the trial went."""
        skip = skip_for(trial)
        if not is_excused(skip, lambda: Checker().compare(trial, must_fuse=False)):
            return self.compare(trial, must_fuse=True)
        if skip.kind is Kind.CUT:
            self.compare(trial, must_fuse=False)
        return f"skipped, {skip.kind.value}"

    def check_error(self, trial, kind, pattern):
        skip = skip_for(trial)
        if is_excused(skip, lambda: Checker().assert_raises(trial, kind, pattern)):
            return f"skipped, {skip.kind.value}"
        return self.assert_raises(trial, kind, pattern)

    def compare(self, trial, must_fuse):
        writes = trial.form != "functional" or trial.name in WRITERS
        theirs, ours = (private_copy(trial), private_copy(trial)) if writes else (trial, trial)
        versions = [tensor._version for tensor in theirs.tensors]
        try:
            want = theirs.eager()
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            return self.assert_raises(ours, type(error), re.escape(message_of(error)))
        moved = [tensor._version - before for tensor, before in zip(theirs.tensors, versions, strict=True)]

        script = Script(trial.name, trial.form, ours.args, ours.kwargs)
        function = self.function(script.source)
        versions = [tensor._version for tensor in ours.tensors]
        got, counted = function(script.arguments)

        seen, expected = describe(got, ours.tensors), describe(want, theirs.tensors)
        for aspect in expected:
            assert seen[aspect] == expected[aspect], f"{aspect} are {seen[aspect]}, not {expected[aspect]}"
        ours_moved = [tensor._version - before for tensor, before in zip(ours.tensors, versions, strict=True)]
        assert ours_moved == moved, f"version counters moved by {ours_moved}, not {moved}"
        if trial.name not in UNFILLED:
            written = (ours.tensors, theirs.tensors) if writes else ([], [])
            assert_values_equal(on_host(got, written[0]), on_host(want, written[1]), lambda: exact_result(trial))

        if must_fuse:
            assert not function.outside, f"{function.outside} are in no region"
            assert function.has_region, "there is no region"
            assert counted["fallbacks"] == 0, "it fell back"
            assert counted["cuts"] == 0, "it cut the plan"
            assert counted["launches"] + counted["library_steps"] > 0 or not needs_kernel(theirs, want), (
                "nothing was launched"
            )
        return "fused"

    def assert_raises(self, trial, kind, pattern):
        try:
            script = Script(trial.name, trial.form, trial.args, trial.kwargs)
            function = self.function(script.source)
        except Unscriptable:
            if not issubclass(TypeError, kind):
                raise
            return "refused by TorchScript's compiler, as by eager's argument parser"
        try:
            function(script.arguments)
        except (RuntimeError, torch.jit.Error) as error:
            assert re.search(pattern, str(error)), f"it raises {str(error).strip().splitlines()[-1]!r}, not {pattern!r}"
        else:
            raise AssertionError(f"it does not raise {pattern!r}")
        return "raised as in eager"


def needs_kernel(trial, results):
    """Whether there is any element that is not an argument's already."""
    conjugates_reals = (trial.name, trial.form) == ("conj_physical", "in place") and not trial.dtype.is_complex
    keeps = trial.form == "functional" or conjugates_reals
    given = {tensor.untyped_storage()._cdata for tensor in trial.tensors} if keeps else set()
    has_new = any(tensor.numel() and tensor.untyped_storage()._cdata not in given for tensor in tensors(results))
    return has_new and trial.name not in UNFILLED


def is_excused(skip, check):
    """So that TorchScript is not blamed for a fault of ours, the `check` must then fail without jitfuse too."""
    if skip is None or skip.kind is not Kind.UNSCRIPTABLE:
        return skip is not None
    with unfused():
        try:
            check()
        except (Unscriptable, AssertionError, RuntimeError, torch.jit.Error):
            return True
    return False
