"""Compares the first and second derivatives of a random program with eager's."""

import dataclasses

import torch

from gradients import derivatives
from harness import DEVICE, counting, unfused
from programs.generator import copies_on, random_sketch


def differentiable_sketch(seed):
    """Gradients are no whole numbers, so all floats have 32 bits or more."""
    sketch = random_sketch(seed, ["float32", "float64", "float64"])
    return dataclasses.replace(sketch, calls=sketch.calls[:2])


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


def gradient_difference(sketch):
    """How the first call whose gradients differ from eager's does so, or None."""
    subject, reference = (torch.jit.CompilationUnit(sketch.source()).f for _ in range(2))
    for number, call in enumerate(sketch.calls):
        # Copies of what eager saves spare it the error for a tensor that the program overwrites.
        with unfused(), torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):
            with torch.jit.optimized_execution(False):
                try:
                    want_facts, want = outcome(reference, call)
                    want += second_order(reference, call) if number == 0 else []
                except RuntimeError:
                    continue
        with counting() as counted, torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):
            got_facts, got = outcome(subject, call)
            got += second_order(subject, call) if number == 0 else []
        if got_facts != want_facts:
            return f"call {number}: requires_grad is {got_facts}, not {want_facts}"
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
