"""Calls one scripted function with many arguments in turn, so that a missing guard shows."""

import warnings

import torch

import jitfuse
from harness import arguments_of, assert_same, expression, make, refused, special_values, tensors


def functional(text, parameters="x"):
    return expression(text.replace("F.", "torch.nn.functional."), parameters)


def with_special_values(*shape, dtype=torch.float32, share=0.15):
    x, special = make(*shape, dtype=dtype), special_values(dtype)
    picks = special[torch.randint(len(special), shape).to(x.device)]
    return torch.where(torch.rand(shape).to(x.device) < share, picks, x)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def sweep(program, *calls, launches=1):
    """Each call raises if eager does, and is otherwise equal to eager and fused, in a single region."""
    regions, accepted = jitfuse.counters()["regions"], 0
    for call in calls:
        arguments = arguments_of(call)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*degrees of freedom")
            try:
                results = tensors(program.eager(*arguments))
            except (RuntimeError, IndexError, ValueError):
                with refused():
                    program.scripted(*arguments)
                continue
            try:
                has_work = any(result.numel() for result in results)
                assert_same(program.scripted, program.eager, *arguments, launches=launches if has_work else 0)
            except (AssertionError, RuntimeError) as error:
                given = [(a.dtype, a.shape, a.stride()) if torch.is_tensor(a) else a for a in arguments]
                raise AssertionError(f"for {given}: {error}") from error
        accepted += 1
    assert accepted > 0
    assert jitfuse.counters()["regions"] - regions <= 1
