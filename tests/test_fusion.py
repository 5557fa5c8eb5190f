"""Which values share a kernel, and how rarely new shapes compile."""

import itertools
import random

import pytest
import torch
from torch import Tensor

import jitfuse
from harness import Program, assert_effects_match_eager, assert_matches_eager, expression, make

SIZES = [1, 2, 3, 4, 7, 8, 17, 32, 51, 96]


@pytest.mark.parametrize("order", ["ascending", "shuffled"])
@pytest.mark.parametrize("kept", [(0, 0, 1), (1, 0, 1), (0, 1, 0)], ids=str)
def test_a_thousand_shapes_need_few_kernels(kept, order):
    """The constant is this test's own, so that no kernel comes from the cache."""
    constant = 1.5 + int("".join(map(str, kept))) + len(order) / 64
    program = expression(f"torch.relu(x + y) * {constant}", "x, y")
    shapes = list(itertools.product(SIZES, repeat=3))
    if order == "shuffled":
        random.Random(0).shuffle(shapes)
    for shape in shapes:
        other = [size if keep else 1 for size, keep in zip(shape, kept, strict=True)]
        assert_matches_eager(program, (make(*shape), make(*other)))
    counters = jitfuse.counters()
    print(f"{counters['kernels_compiled']} kernels, {counters['plans']} plans")
    assert counters["kernels_compiled"] <= 8
    assert counters["plans"] <= 16
    assert (counters["launches"], counters["fallbacks"]) == (1000, 0)


def test_a_narrow_axis_is_fixed_only_until_it_changes():
    program = expression("torch.cat([x[:, 1:], x[:, :1] * 1.0625], 1)")
    assert_matches_eager(program, make(50, 3), make(900, 3))
    assert jitfuse.counters()["kernels_compiled"] == 1
    assert_matches_eager(program, *(make(50, width) for width in range(4, 40)))
    assert jitfuse.counters()["kernels_compiled"] == 2


def test_results_of_one_size_share_a_kernel():
    program = expression("x.sin(), y > 0, (x * y).view(-1).half(), x.t().contiguous()", "x, y")
    assert_matches_eager(program, (make(40, 70), make(40, 70)))


def test_a_cheap_producer_is_copied_into_each_kernel():
    def f(column: Tensor, a: Tensor, b: Tensor):
        small = torch.sigmoid(column)
        return small - a, small * b

    assert_matches_eager(f, (make(9, 1), make(6), make(9, 4)))


@pytest.mark.parametrize(("rows", "launches"), [(4, 1), (4096, 2)])
def test_a_costly_producer_is_stored_if_it_would_be_repeated_often(rows, launches):
    program = expression("x * torch.lgamma(w.abs() + 1).sin()", "x, w")
    assert_matches_eager(program, (make(rows, 512), make(512)), launches=launches)


def test_a_single_number_is_not_stored_however_many_use_it():
    program = expression("x + (1 / (1 - p.sqrt()) * 9).to(x.dtype)", "x, p")
    assert_matches_eager(program, (make(1, 1, dtype=torch.int8).expand(1024, 2048), make(dtype=torch.float64).abs()))


@pytest.mark.parametrize(
    "step",
    [
        "x = (x[:, 2:] + x[:, :-2] + x[:, 1:-1] * 0.5) * 0.4",
        "x = torch.cat([x[:, 40:].sin(), x[:, :40] * 0.9], 1) + x * 0.1",
        "x = x.view(7, 5, -1).transpose(0, 2).reshape(x.shape) + 1",
        "x = x + (torch.tanh(x) - torch.sigmoid(x)) * 0.03",
    ],
)
def test_chains_that_would_grow_exponentially_are_cut(step):
    program = Program("def f(x):\n" + f"    {step}\n" * 40 + "    return x\n")
    assert_matches_eager(program, make(14, 100, dtype=torch.float64), launches=None)
    assert jitfuse.counters()["launches"] <= 20


def test_a_kernel_splits_before_its_parameters_overflow():
    def f(xs: list[Tensor]):
        return torch.cat(xs), [x * 2 for x in xs[:150]]

    assert_matches_eager(f, ([make(2 + i % 5, 3) for i in range(700)],), launches=None)


def test_a_very_long_chain():
    program = Program("def f(x):\n" + "    x = x * 0.999 + 0.01\n" * 1500 + "    return x\n")
    assert_matches_eager(program, make(5, dtype=torch.float64), launches=None)


def test_many_interwoven_chains_are_cut_together():
    steps = [f"    x[{i % 16}].mul_(3).add_(x[{(i + 7) % 16}] % 11).remainder_(101)\n" for i in range(160)]
    program = Program("def f(x):\n" + "".join(steps) + "    return x\n")
    assert_effects_match_eager(program, make(16, 5, dtype=torch.int32), launches=None)
    assert jitfuse.counters()["launches"] <= 12
