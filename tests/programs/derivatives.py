"""Compares the first and second derivatives of a random program with eager's."""

import contextlib
import dataclasses
import itertools

import torch

from gradients import derivatives
from harness import DEVICE, counting, unfused
from programs.checking import script
from programs.generator import copies_on, random_sketch


def differentiable_sketch(seed, draw=random_sketch):
    """One that eager can differentiate. Gradients are no whole numbers, so all floats have 32 bits or more."""
    seeds = itertools.count(seed, 10**9)
    drawn = (draw(each, ["float32", "float64", "float64"]) for each in seeds)
    return next(filter(eager_derivatives, (dataclasses.replace(each, calls=each.calls[:2]) for each in drawn)))


def with_history(tensor):
    """A leaf, and a copy of it that may be written to."""
    leaf = tensor.detach().requires_grad_()
    if 0 in tensor.stride():
        return leaf, leaf
    return leaf, torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device=leaf.device).copy_(leaf)


def outcome(scripted, call):
    """Which results have a history, and the gradients with respect to the inputs and to those results."""
    *given, number = copies_on(DEVICE, call)
    leaves, given = zip(*map(with_history, given), strict=True)
    results = [*scripted(*given, number), *given]
    tracked = [each for each in results if each.requires_grad]
    found = [gradient for gradients, _ in derivatives(tracked, [*leaves, *tracked], 1) for gradient in gradients]
    return [each.requires_grad for each in results], found


def second_order(scripted, call):
    *given, number = copies_on(DEVICE, call)
    leaves, given = zip(*map(with_history, given), strict=True)
    return list(derivatives([*scripted(*given, number), *given], leaves, 2))[1][0][: len(leaves)]


def derivatives_of(scripted, call, with_second_order):
    # Copies of what is saved spare eager the error for a tensor that the program overwrites.
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):
        facts, found = outcome(scripted, call)
        return facts, [*found, *second_order(scripted, call)] if with_second_order else found


def eager_derivatives(sketch):
    """The number of each call that eager can differentiate, and what it gives."""
    reference, found = torch.jit.CompilationUnit(sketch.source()).f, {}
    for number, call in enumerate(sketch.calls):
        with unfused(), torch.jit.optimized_execution(False), contextlib.suppress(RuntimeError):
            found[number] = derivatives_of(reference, call, with_second_order=number == 0)
    return found


def gradient_difference(sketch, subject_of=script):
    """How the first call whose gradients differ from eager's does so, or None."""
    subject = subject_of(sketch.source())
    for number, (want_facts, want) in eager_derivatives(sketch).items():
        with counting() as counted:
            got_facts, got = derivatives_of(subject, sketch.calls[number], with_second_order=number == 0)
        if got_facts != want_facts:
            return f"call {number}: requires_grad is {got_facts}, not {want_facts}"
        if problem := call_difference(number, counted, got, want):
            return problem
    return None


def with_inner_gradient(sketch):
    """The source of a function that differentiates the program itself. Some steps run under `no_grad`."""

    def untracked(at):
        return at % 7 == 5 and sketch.calls[0][-1] % 2 == 1

    lines = ["a, b = v0.detach().requires_grad_(), v2.requires_grad_()", "v0, v2 = a * 1, b * 1"]
    for at, (name, text) in enumerate(sketch.steps):
        lines += ["with torch.no_grad():", f"    {name} = {text}"] if untracked(at) else [f"{name} = {text}"]
    terms = " + ".join(f"({name}.double() * 0.3).sin().sum()" for name in (*sketch.results, "v0"))
    lines.append(f"return torch.autograd.grad([{terms}], [a, b], create_graph=keeps, allow_unused=True), a")
    return "def f(v0, v1, v2, n: int, keeps: bool):\n" + "".join(f"    {line}\n" for line in lines)


def inner_outcome(scripted, call, keeps):
    """The script's gradients, and if it keeps their graph, theirs."""
    given = copies_on(DEVICE, call)
    found, first = scripted(*given, keeps)
    return [*found, *(next(derivatives(found, [first, given[2]], 1))[0] if keeps else [])]


def inner_difference(sketch):
    subject, reference = (torch.jit.CompilationUnit(with_inner_gradient(sketch)).f for _ in range(2))
    for (number, call), keeps in zip(enumerate(sketch.calls), (True, False), strict=False):
        try:
            with unfused(), torch.jit.optimized_execution(False):
                want = inner_outcome(reference, call, keeps)
        except RuntimeError:
            continue  # it overwrites what autograd has saved
        with counting() as counted:
            got = inner_outcome(subject, call, keeps)
        if problem := call_difference(number, counted, got, want):
            return problem
    return None


def call_difference(number, counted, got, want):
    if counted["fallbacks"] > 0:
        return f"call {number} fell back"
    for at, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if problem := mismatch(ours, theirs):
            return f"call {number}: gradient {at} {problem}"
    return None


def mismatch(ours, theirs):
    """Zero times infinity depends on the formula, so only eager's finite elements count."""
    if ours is None or theirs is None:
        given = ours if theirs is None else theirs
        return None if given is None or not given.nan_to_num().any() else f"is {ours}, not {theirs}"
    close = torch.isclose(
        ours,
        theirs,
        rtol=1e-4,
        atol=1e-4 * (1 + theirs.nan_to_num(0, 0, 0).abs().sum().item() / max(theirs.numel(), 1)),
    )
    wrong = ~close & theirs.isfinite()
    return f"has {ours[wrong][:8]}, not {theirs[wrong][:8]}" if wrong.any() else None
