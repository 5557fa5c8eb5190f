"""Runs a model in regions of its own, and reports what jitfuse does with it."""

import dataclasses
import statistics
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from jitfuse import _C
from jitfuse._copies import SCRIPTED, FreshScript, generators_kept, private_copy
from jitfuse._fx.rehearsal import FreshCompiled
from jitfuse._switch import enabled, is_enabled
from jitfuse.report import Kernel, LeftOut, Line, Operator, Plan, Region, Report


def explain(
    scripted: Any,
    *arguments: Any,
    keywords: Mapping[str, Any] | None = None,
    then: Iterable[tuple[Any, ...]] = (),
    backward: bool = True,
    measure: bool = False,
) -> Report:
    """What fuses in a call of a script, or of what `torch.compile` or `compile` has given, what does not, and why.

    The arguments are copied, and the model and the generators are left as they were. `then` has the arguments
    of further calls, for which the report says which guard made a new plan or kernel necessary. With `backward`,
    results that require gradients are differentiated. With `measure`, kernels get their time on the GPU.
    """
    subject = FreshScript(scripted) if isinstance(scripted, SCRIPTED) else FreshCompiled(scripted)
    explainer = _C.Explainer()

    def call(given: tuple[Any, ...]) -> Callable[[], None]:
        return lambda: subject.run(*private_copy((given, dict(keywords or {}))), backward)

    with enabled(emulate=None if is_enabled() or torch.cuda.is_available() else True), generators_kept():
        if not is_enabled():
            raise RuntimeError("there is nothing to explain while JITFUSE_DISABLE is set")
        calls = [explainer.watch(call(given)) for given in (arguments, *then)]
        steps = [_kernel(**work) for work in calls[0]["work"]]
        if measure:
            steps = _timed(steps, lambda: explainer.watch(call(arguments)))
    return Report(
        subject.name,
        [
            Region(number, tuple(_operator(**each) for each in region))
            for number, region in enumerate(calls[-1]["regions"])
        ],
        steps,
        [_left_out(**each) for each in calls[0]["omissions"]],
        [
            Plan(each["kind"], each["region"], number, each["reason"], tuple(each["guards"]))
            for number, facts in enumerate(calls)
            for each in facts["compilations"]
        ],
    )


def _operator(name: str, **line: Any) -> Operator:
    return Operator(name, Line(**line))


def _left_out(operator: dict[str, Any], reason: str) -> LeftOut:
    return LeftOut(operator["name"], _operator(**operator).line, reason)


def _kernel(operators: list[dict[str, Any]], **rest: Any) -> Kernel:
    return Kernel(calls=tuple(_operator(**each) for each in operators), **rest)


def _timed(steps: list[Kernel], call: Callable[[], object], rounds: int = 5) -> list[Kernel]:
    if not torch.cuda.is_available():
        raise RuntimeError("measuring kernels needs a GPU")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            for _ in range(rounds):
                call()
            torch.cuda.synchronize()
    times: dict[str, list[float]] = {}
    for event in sorted(trace.events() or [], key=lambda event: event.time_range.start):
        times.setdefault(event.name, []).append(event.device_time)
    timed = list(steps)
    for name in {step.name for step in steps if not step.library}:
        places = [at for at, step in enumerate(steps) if step.name == name]
        # Where later calls go another way, the events cannot be told apart.
        for nth, at in enumerate(places if len(times.get(name, [])) == rounds * len(places) else []):
            timed[at] = dataclasses.replace(steps[at], microseconds=statistics.median(times[name][nth :: len(places)]))
    return timed
