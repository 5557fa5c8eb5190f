"""Compares a random program with eager, and shrinks it if it differs."""

import dataclasses
import re

import torch

from harness import DEVICE, counting, describe, excused, unfused, versions, whole_storages
from programs.generator import copies_on


def outcome(scripted, call):
    """The facts that must be as in eager, and the tensors. After an error those are what it has left in the inputs."""
    given = copies_on(DEVICE, call)
    try:
        results = scripted(*given)
        facts = {**describe(results, given), "versions": versions([results, given])}
    except RuntimeError as error:
        results, facts = [], {"error": str(error).strip().splitlines()[-1]}
    return facts, [*results, *whole_storages(given)]


def script(source):
    return torch.jit.CompilationUnit(source).f


def difference(sketch, subject_of=script):
    """How the first call that differs from eager's does so, or None. Eager's operators run in the interpreter."""
    subject, reference = subject_of(sketch.source()), script(sketch.source())
    for number, call in enumerate(sketch.calls):
        with excused(), counting() as counted:  # a call that raises may fall back, and no other
            got_facts, got = outcome(subject, call)
        with unfused():
            want_facts, want = outcome(reference, call)
        if got_facts != want_facts:
            return f"call {number}: {got_facts} is not {want_facts}"
        if counted["fallbacks"] > 0 and "error" not in want_facts:
            return f"call {number} fell back"
        for at, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            if not torch.equal(ours, theirs):
                return f"call {number}: result or input {at} is {ours.flatten()[:12]}, not {theirs.flatten()[:12]}"
    return None


def without_step(sketch, at):
    """Its users get one of its operands instead."""
    name, text = sketch.steps[at]
    for operand in dict.fromkeys([*re.findall(r"\bv\d+\b", text), "v0"]):

        def rename(text, operand=operand):
            return re.sub(rf"\b{name}\b", operand, text)

        steps = [(own, rename(text)) for own, text in sketch.steps if own != name]
        yield dataclasses.replace(sketch, steps=tuple(steps), results=tuple(map(rename, sketch.results)))


def smaller_than(sketch):
    """The boldest changes come first."""
    for at in range(len(sketch.calls) if len(sketch.calls) > 1 else 0):
        yield dataclasses.replace(sketch, calls=sketch.calls[:at] + sketch.calls[at + 1 :])
    for count in range(1, len(sketch.steps)):
        yield dataclasses.replace(sketch, steps=sketch.steps[:count], results=(sketch.steps[count - 1][0],))
    for result in sketch.results if len(sketch.results) > 1 else ():
        yield dataclasses.replace(sketch, results=(result,))
    for at in reversed(range(len(sketch.steps))):
        yield from without_step(sketch, at)


def shrink(sketch, fails):
    """A sketch that `fails` too, and from which no step, result or call can be taken."""
    while smaller := next(filter(fails, smaller_than(sketch)), None):
        sketch = smaller
    return sketch
