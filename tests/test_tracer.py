"""Size arithmetic, containers, attributes and control flow; and that later calls are guarded."""

import itertools
from typing import Any, NamedTuple, Optional

import pytest
import torch
from torch import Tensor

import jitfuse
from harness import DEVICE, assert_matches_eager, assert_same, expression, fresh_script, make, unfused


def test_size_arithmetic():
    def f(x: Tensor):
        rows, cols = x.shape
        keep = max(1, (cols - 1) // 2) + rows % 2
        return x[:, :keep] * (1.0 / float(cols) ** 0.5) + x.numel(), keep * -rows, len(x) > x.dim(), x.stride()

    assert_matches_eager(f, *(make(*shape) for shape in [(3, 8), (4, 9), (2, 3), (7, 30), (5, 2), (1, 1), (4, 9)]))


@pytest.mark.parametrize("text", ["a // b", "a % b", "min(a, b) - max(-a, b)", "a * b - (a + 3) * (b - 1)", "a ** 2"])
def test_int_arguments_of_either_sign(text):
    pairs = itertools.product((-7, 0, 6, 2**40), (-3, 1, 4))
    program = expression(f"x + ({text}), int({text}) % 5", "x, a: int, b: int")
    assert_matches_eager(
        program, *((make(4, dtype=torch.float64), a % 2**20 if "**" in text else a, b) for a, b in pairs)
    )


def test_scalar_arguments_are_parameters():
    def f(x: Tensor, rate: float, shift: int):
        return (x * -rate + shift).clamp(max=rate * 2)

    assert_matches_eager(f, *((make(40), 0.3 * i - 1, i - 4) for i in range(10)))
    assert jitfuse.counters()["kernels_compiled"] <= 1
    assert jitfuse.counters()["plans"] == 1


def test_special_exponents_are_guarded():
    x = torch.tensor([-0.0, float("-inf"), 4.0, -2.0], device=DEVICE)
    exponents = (1.3, 0.5, 2.0, -0.5, 1.7, -1.0, 3.0, 0.0, 0.5)
    assert_matches_eager(expression("1 / x ** p", "x, p: float"), *((x, p) for p in exponents))


def test_branches_follow_sizes_dtypes_and_arguments():
    def f(x: Tensor, flag: bool, mode: str, bias: Tensor | None):
        if x.size(0) > 4 and x.is_floating_point():
            x = x[2:].sin()
        elif x.dtype == torch.int64:
            x = x * 3
        if bias is not None:
            x = x + bias
        return (x.abs() if flag else -x) if mode == "abs" else x + 1

    xs = [make(3, 2), make(6, 2), make(6, 2, dtype=torch.int64), make(5, 2)]
    assert_matches_eager(f, *itertools.product(xs, (True, False), ("abs", "other"), (None, make(2))))


def test_lists_and_tuples():
    def f(xs: list[Tensor], pair: tuple[Tensor, float], sizes: list[int]):
        parts = [x * pair[1] for x in xs] + [pair[0]]
        parts.insert(1, parts[-1] + 1)
        parts.reverse()
        last = parts.pop()
        parts[0] = parts[0] - last
        shape = sizes[:2]
        shape.append(-1)
        return torch.stack(parts[:-1]).view(shape), parts[::2], (last, len(parts)), shape

    calls = [([make(6) for _ in range(count)], (make(6), 0.5 * count), [2, 3]) for count in (1, 2, 4, 2)]
    assert_matches_eager(f, *calls, launches=None)


class Split(NamedTuple):
    low: Tensor
    high: Tensor


def test_named_tuples_and_dicts():
    def f(given: Split, table: dict[str, Tensor]):
        return Split(given.low - table["shift"], given.high * given.low)

    scripted = torch.jit.script(f)
    for _ in range(2):
        result = assert_same(scripted, f, Split(make(5), make(5)), {"shift": make(5)}, launches=1)
        assert result._fields == ("low", "high")


def test_a_list_keeps_its_identity_when_it_leaves_a_region():
    def f(x: Tensor):
        a = [x * 2]
        both = [a, a]
        both[0].append(x.median())
        return both[1]

    assert_matches_eager(f, make(3))


def test_a_list_from_outside_is_really_changed():
    def f(x: Tensor):
        found = x.median(0)[0].split(1)
        found.append(x[0] * 2)
        found[0] = found[-1] + 1
        return torch.cat(found)

    def eager(x):
        found = [*x.median(0)[0].split(1), x[0] * 2]
        return torch.cat([found[-1] + 1, *found[1:]])

    scripted = fresh_script(f)
    for _ in range(2):
        assert_same(scripted, eager, make(2, 3))


class Affine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(make(4))
        self.register_buffer("shift", make(4))
        self.gain = 2.0
        self.drop = torch.nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(x * self.weight * self.gain + self.shift)


@torch.no_grad()
def test_changed_attributes_are_seen_on_the_next_call():
    eager = torch.nn.Sequential(Affine(), torch.nn.GELU(), Affine()).eval()
    scripted, x = fresh_script(eager), make(3, 4)
    assert_same(scripted, eager, x, launches=1)
    replacement = make(3, 1, dtype=torch.float64)
    for first, _, last in (eager.children(), scripted.children()):
        first.weight.mul_(3)
        first.gain = -0.5
        last.shift = replacement
    assert_same(scripted, eager, x, launches=1)


@torch.no_grad()
@pytest.mark.parametrize("kind", ["scripted", "frozen", "traced"])
def test_kinds_of_module(kind):
    eager, x = Affine().eval(), make(3, 4)
    with unfused():
        module = torch.jit.trace(eager, x, check_trace=False) if kind == "traced" else torch.jit.script(eager)
    module = torch.jit.freeze(module) if kind == "frozen" else module
    assert_same(module, eager, x, launches=1)
    assert_same(module, eager, make(9, 4), launches=1)


def recurrence(x: Tensor):
    state = torch.zeros_like(x[0])
    states: list[Tensor] = []
    for t in range(x.size(0) - 1, -1, -1):
        state = torch.tanh(0.5 * state + x[t])
        states.append(state)
    return torch.stack(states)


def test_a_short_loop_is_one_kernel():
    assert_matches_eager(recurrence, make(11, 5), make(11, 9), make(3, 5))


def test_a_loop_whose_length_keeps_changing_stops_being_unrolled():
    assert_matches_eager(repeated, *((make(5), n) for n in range(1, 60)), launches=None)
    assert jitfuse.counters()["plans"] <= 24


def repeated(x: Tensor, steps: int):
    for i in range(steps):
        x = torch.sin(x) + i
    return x


def test_a_long_loop_is_a_loop_over_a_planned_body():
    assert_matches_eager(repeated, (make(3, dtype=torch.float64), 100_003), launches=None)
    assert jitfuse.counters()["plans"] <= 4


def test_a_long_loop_that_appends():
    assert_matches_eager(recurrence, make(1500, 2, dtype=torch.float64), launches=None)
    assert jitfuse.counters()["plans"] <= 40


def test_while_break_and_nested_loops():
    def f(x: Tensor, limit: int):
        a, b = x, x + 1
        while a.size(0) > 1:
            a, b = b[::2] * 0.5, a[::2] - 1
            for i in range(3):
                for j in range(i):
                    a = a + j
                if i >= limit:
                    break
        return a, b

    assert_matches_eager(f, *((make(n), limit) for n in (2, 9, 33, 1, 64, 5, 200) for limit in (0, 2)), launches=None)


@pytest.mark.cuts
def test_work_around_data_dependent_control_flow_fuses():
    def f(x: Tensor):
        y = x.abs() + 1
        while bool((y > 0.5).any()):
            y = y * 0.5 - 0.01
        return y * y + float(y.max())

    assert_matches_eager(f, make(20), make(7), launches=None)


def test_an_operator_without_a_lowering_splits_the_work():
    def f(x: Tensor):
        y = (x * 2).sin()
        return y.sort(-1)[0].exp() + y

    assert_matches_eager(f, make(3, 5), make(4, 2), launches=2)


def test_a_dead_branch_behind_a_conjunction_splits_nothing():
    def resize(x: Tensor, mode: str):
        return x.sort(-1)[0] if x.dim() == 2 and mode == "sorted" else x * 2

    def f(x: Tensor):
        return resize(x.sin(), "doubled").exp()

    assert_matches_eager(f, make(3, 5), make(4))


def test_an_argument_of_any_type_may_be_none():
    def choose(x: Tensor, flag: Optional[Any]):  # noqa: UP045
        y = x.sin() if flag is None else x.cos()
        return y + 1 if flag is not None else y * 2

    def f(x: Tensor, flag: Any):
        return choose(x, flag)

    assert_matches_eager(f, (make(5), None), (make(5), 1), (make(5), make(2)))


@pytest.mark.cuts
def test_unlowered_arguments_cut_the_plan():
    """The pass cannot know these operators' dtypes, so they are inside the region."""

    def f(x: Tensor, z: Tensor, steps: int):
        for _ in range(steps):
            x = torch.nextafter(x * 2, x + 99).cos()
        return x, z * 2 + x

    x, z = make(9, dtype=torch.bfloat16), torch.complex(make(9), make(9))
    assert_matches_eager(f, (x, z, 1), launches=2)
    assert_matches_eager(f, (x, z, 3), (x, z, 21), (x.float(), z, 2), launches=None)
    assert jitfuse.counters()["regions"] == 2


def test_writes_reach_views():
    def f(x: Tensor):
        y = x * 2
        left = y[:, :2]
        left.add_(1)
        return y + left.sin()[:, :1], left

    assert_matches_eager(f, make(3, 4), make(5, 6))


@pytest.mark.parametrize(
    ("text", "good", "bad", "message"),
    [
        ("x + x[:n]", 4, 3, "must match the size"),
        ("x[n] * 2", 3, 4, "out of range"),
        ("x[n] * 2", -4, -5, "out of range"),
        ("x.view(n, -1) * 2", 2, 5, "is invalid for input of size"),
        ("x[:, :n].view(-1) * 2", 6, 5, "view size is not compatible"),
        ("x.narrow(0, 2, n) * 2", 2, 3, "exceeds dimension size"),
        ("x.split([2, n])[0] * 2", 2, 3, "split_with_sizes expects"),
        ("x.new_ones([n])", 2, -2, "negative dimension"),
        ("x.expand(n, 6) * 2", 4, 5, "expanded size"),
        ("x * (12 // n)", 3, 0, "division by 0"),
        ("x.char().masked_fill(x > 0, n)", 100, 300, "without overflow"),
        ("x.half().masked_fill(x > 0, n * 1.5)", 100, 10**6, "without overflow"),
        ("x.int() ** n", 5, -5, "negative integer powers"),
        ("x * [1, 2, 3][n]", 2, 3, "out of range"),
        ("torch.arange(3, n, device=x.device)", 5, 2, "inconsistent with step sign"),
    ],
)
@pytest.mark.falls_back
def test_eagers_error_is_raised_even_after_a_plan_exists(text, good, bad, message):
    program = expression(text, "x, n: int")
    x = make(4, 6)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message) as raised:
            program.scripted(x, bad)
        assert "<--- HERE" in str(raised.value)
        assert_same(program.scripted, program.eager, x, good, launches=1)


@pytest.mark.cuts
@pytest.mark.falls_back
def test_an_error_shows_the_scripts_line():
    def f(x: Tensor, y: Tensor):
        z = torch.nextafter(x, x).sin()
        return z * y  # the culprit

    for dtype in (torch.float32, torch.float16):  # in the first plan, and after a cut
        with pytest.raises(RuntimeError, match=r"(?s)test_tracer.py.*culprit\n *~~~~~ <--- HERE.*must match") as e:
            torch.jit.script(f)(make(3, dtype=dtype), make(4))
        assert str(e.value).count("<--- HERE") == 1


@pytest.mark.falls_back
def test_assertions_are_guarded():
    def f(x: Tensor, y: Tensor):
        assert x.shape == y.shape, f"shapes {x.shape} and {y.shape} differ"
        if x.size(-1) % 2 != 0:
            raise ValueError("odd width")
        return x + y

    scripted = assert_matches_eager(f, (make(2, 4), make(2, 4)), (make(3, 6), make(3, 6)))
    with pytest.raises(torch.jit.Error, match=r"shapes \[2, 4\] and \[4\] differ"):
        scripted(make(2, 4), make(4))
    with pytest.raises(torch.jit.Error, match="odd width"):
        scripted(make(2, 5), make(2, 5))


def test_default_dtype_is_guarded():
    program, x = expression("x / 3"), make(5, dtype=torch.int32)
    assert_matches_eager(program, x)
    torch.set_default_dtype(torch.float64)
    try:
        assert_matches_eager(program, x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_inference_mode():
    program, x = expression("(x * 2)[1:], x[1:]"), make(5)
    assert_matches_eager(program, x)
    with torch.inference_mode():
        assert [t.is_inference() for t in assert_same(program.scripted, program.eager, x, launches=1)] == [True, False]
        assert_matches_eager(program, x.clone())


@pytest.mark.gpu
def test_cpu_scalar_tensors_are_read_on_each_call():
    program = expression("(x - k) / k + (k > x), k.to(x.device)", "x, k")
    scalars = [
        torch.tensor(v, dtype=t) for t in (torch.float64, torch.float16, torch.int32, torch.bool) for v in (2, 7)
    ]
    assert_matches_eager(program, *((make(9, dtype=t), k) for k in scalars[:6] for t in (torch.float32, torch.float16)))
    turns = [(make(9), torch.tensor(k)) for k in (1j, 2 - 3j)]
    assert_matches_eager(expression("x * k", "x, k"), *turns)


@pytest.mark.gpu
@pytest.mark.cuts
def test_work_on_the_cpu_cuts_the_plan():
    program = expression("x.sin() * (torch.arange(x.size(0)) + m * 2).to(x.device), (x + 1).to('cpu') * 2", "x, m")
    assert_matches_eager(program, (make(5), torch.ones(5)), (make(7), torch.ones(7)), launches=None)
