"""What `jitfuse.explain` finds."""

import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Line:
    """A line of the script. Its number is 0 if it is not known."""

    file: str
    number: int
    text: str
    function: str = field(repr=False)
    first: int = field(repr=False)  # the number of the function's first line

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}: {self.text}" if self.number else "an unknown line"


@dataclass(frozen=True)
class Operator:
    name: str
    line: Line


@dataclass(frozen=True)
class Region:
    """A run of operators that the pass captured. Those of branches that were not taken are among them."""

    number: int
    operators: tuple[Operator, ...]


@dataclass(frozen=True)
class Kernel:
    """One launch, or with `library` one call of cuBLAS, cuDNN or an attention kernel from inside a plan."""

    name: str  # as profilers show it
    label: str  # with a hash of the source, as in dumps
    region: int
    backward: bool
    library: bool
    calls: tuple[Operator, ...] = field(repr=False)
    schedule: str
    bytes: int  # read and written
    blocks: int
    threads: int
    source: str = field(repr=False)
    apart: str  # why a kernel is not fused with the step before it in its plan; empty for the first
    microseconds: float | None = None

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(call.name for call in self.calls))

    @property
    def lines(self) -> list[Line]:
        return list(dict.fromkeys(call.line for call in self.calls))

    @property
    def gigabytes_per_second(self) -> float | None:
        return self.bytes / self.microseconds / 1e3 if self.microseconds else None


@dataclass(frozen=True)
class LeftOut:
    """An operator that ATen runs by itself. Without a name, the interpreter runs the rest of a region."""

    name: str
    line: Line
    reason: str

    def __str__(self) -> str:
        return f"{self.name or 'the region'}: {self.reason}"


@dataclass(frozen=True)
class Plan:
    """A plan, a backward plan or a further kernel, which call number `call` needed."""

    kind: str
    region: int
    call: int
    reason: str  # the guard of each earlier one that failed; empty for the first
    guards: tuple[str, ...] = field(repr=False)


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def grouped(kernels: Iterable[Kernel]) -> list[list[Kernel]]:
    """The launches of each kernel together, and the calls of each library routine."""
    groups: dict[tuple[str, bool], list[Kernel]] = {}
    for kernel in kernels:
        groups.setdefault((kernel.label, kernel.backward), []).append(kernel)
    return list(groups.values())


def figures(launches: list[Kernel]) -> str:
    """Of all launches together."""
    first, moved = launches[0], sum(each.bytes for each in launches)
    unit, size = next(
        (unit, size) for unit, size in [("MB", 1e6), ("kB", 1e3), ("bytes", 1)] if moved >= size or size == 1
    )
    parts = [plural(len(launches), "call") if first.library else plural(len(launches), "launch", "launches")]
    parts.append(f"{moved / size:.{1 if size > 1 else 0}f} {unit}")
    if time := sum(each.microseconds or 0 for each in launches):
        parts += [f"{time:.1f} µs", f"{moved / time / 1e3:.0f} GB/s"]
    return ", ".join([f"{'backward of ' if first.backward else ''}region {first.region}", *parts])


def operators_by_line(launches: list[Kernel]) -> dict[Line, list[str]]:
    lines: dict[Line, dict[str, None]] = {}
    for call in (call for each in launches for call in each.calls):
        lines.setdefault(call.line, {})[call.name] = None
    return {line: list(lines[line]) for line in sorted(lines, key=lambda line: (line.file, line.number))}


@dataclass(frozen=True)
class Report:
    """`steps` and `left_out` are those of the first call, and `plans` those of all calls."""

    name: str
    regions: list[Region]
    steps: list[Kernel]
    left_out: list[LeftOut]
    plans: list[Plan]

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if not step.library]

    @property
    def library_steps(self) -> list[Kernel]:
        return [step for step in self.steps if step.library]

    def kernels_with(self, operator: str) -> list[Kernel]:
        """Those that compute an operator such as "tanh", or its gradient if that is "tanh_backward"."""
        return [kernel for kernel in self.kernels if operator.removeprefix("aten::") in kernel.operators]

    def kernels_at(self, line: int) -> list[Kernel]:
        return [kernel for kernel in self.kernels if any(each.number == line for each in kernel.lines)]

    def summary(self) -> str:
        return ", ".join(
            [
                plural(len(self.regions), "region"),
                plural(len(self.kernels), "launch", "launches"),
                plural(len(self.library_steps), "library step"),
                f"{plural(len(self.left_out), 'operator')} left out",
            ]
        )

    def html(self) -> str:
        """One page that needs no other file."""
        from jitfuse._page import page

        return page(self)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        Path(path).expanduser().write_text(self.html(), encoding="utf-8")

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.summary()}"]
        for launches in grouped(self.steps):
            first = launches[0]
            lines += ["", f"{'library: ' if first.library else ''}{first.label} ({figures(launches)})"]
            lines += [f"  schedule: {first.schedule}"] if first.schedule else []
            lines += [f"  apart from the step before: {first.apart}"] if first.apart else []
            lines += [f"  {line}    [{', '.join(names)}]" for line, names in operators_by_line(launches).items()]
        if self.left_out:
            lines += ["", "left out:", *(f"  {each}\n    {each.line}" for each in dict.fromkeys(self.left_out))]
        for plan in self.plans:
            if plan.reason:
                heading = f"call {plan.call + 1} needs a new {plan.kind} in region {plan.region}:"
                lines += ["", heading, textwrap.indent(plan.reason, "  ")]
        return "\n".join(lines)
