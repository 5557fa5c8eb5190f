"""Loops with a matmul in each step: state is kept, and the steps share their kernels."""

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager
from harness import (
    FLOATS,
    Program,
    assert_matches_eager,
    assert_same,
    counting,
    dumped,
    expression,
    make,
    name_of,
    statements,
)

CELL = """
def f(xs, h, c, w):
    outputs = []
    for x in xs.unbind(0):
        keep, forget, fresh, show = (x + {recurrent}).chunk(4, 1)
        c = forget.sigmoid() * c + keep.sigmoid() * fresh.tanh()
        h = show.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs), c
"""
RECURRENT = {"plain": "h @ w", "normalised": "torch.layer_norm(h @ w, [w.size(1)])"}


def cell_call(steps, batch, width, dtype=torch.float32):
    shapes = [(steps, batch, 4 * width), (batch, width), (batch, width), (width, 4 * width)]
    return tuple(make(*shape, dtype=dtype) / 4 for shape in shapes)


@pytest.mark.parametrize("batch", [1, 6])
@pytest.mark.parametrize("kind", RECURRENT)
def test_a_step_is_two_kernels_that_all_steps_share(kind, batch):
    program, call = Program(CELL.format(recurrent=RECURRENT[kind])), cell_call(12, batch, 40)
    assert_same(program.scripted, program.eager, *call)
    kernels = jitfuse.explain(program.scripted, *call).kernels
    assert len(kernels) <= 2 * 12 + 2
    assert len({kernel.label for kernel in kernels}) <= 6


@pytest.mark.parametrize("kind", RECURRENT)
def test_gradients_of_a_cell(kind):
    assert_gradients_match_eager(
        Program(CELL.format(recurrent=RECURRENT[kind])), cell_call(5, 3, 20, torch.float64), order=1
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("shape", [(5, 66), (3, 1030), (300, 6), (2, 12000)])
def test_pieces_of_a_row_share_the_kernel_that_reduces_it(shape, dtype):
    program = statements("a, b = (x - x.mean(1, True)).chunk(2, 1); return a * b.sigmoid()")
    assert_matches_eager(program, make(*shape, dtype=dtype))


def test_pieces_of_columns_too():
    program = statements("a, b, c = x.softmax(0).chunk(3, 0); return a * b - c")
    assert_matches_eager(program, make(90, 40))


def test_large_rows_are_not_computed_twice():
    program = statements("a, b = (x - x.mean(1, True)).chunk(2, 1); return a * b.sigmoid()")
    assert_same(program.scripted, program.eager, make(8, 512), launches=1)
    assert_same(program.scripted, program.eager, make(600, 512), launches=2)


def test_a_residual_stream_is_not_added_up_from_the_start():
    program = Program("""
    def f(x, w):
        for _ in range(8):
            x = x + torch.rms_norm(x, [x.size(1)]) @ w
        return x
    """)
    x, w = make(4, 4100), make(4100, 4100) / 128
    with jitfuse.configured(max_arch=75):  # so that no kernel of ours reads the weight
        assert_same(program.scripted, program.eager, x, w)
        assert max(kernel.bytes for kernel in jitfuse.explain(program.scripted, x, w).kernels) <= 6 * x.nbytes


def test_backward_reads_what_forward_wrote_for_a_matmul():
    program = expression("torch._C._nn.linear(x.erf(), w)", "x, w")
    report = jitfuse.explain(program.scripted, make(2, 3, 4100), make(8, 4100).requires_grad_())
    assert [kernel.backward for kernel in report.kernels_with("erf")] == [False]


def test_small_reductions_of_changing_lengths_need_few_kernels():
    program = expression("x.softmax(1), x.sum(0)")
    with counting() as counted:
        for step in range(30):
            assert_same(program.scripted, program.eager, make(20 + step, 20 + step * 37 % 230))
    assert counted["kernels_compiled"] + counted["cache_hits"] <= 8


@pytest.mark.parametrize("sizes", [[(4, 8), (3, 8), (3, 7)], [(3, 7), (4, 8)], [(1, 2), (5, 6)]], ids=str)
def test_steps_share_a_kernel_only_where_their_memory_is_aligned_alike(sizes):
    program = Program(CELL.format(recurrent=RECURRENT["normalised"]))
    for batch, width in sizes:
        assert_same(program.scripted, program.eager, *cell_call(10, batch, width))


def test_layers_that_share_a_kernel_keep_their_own_lines_and_guards(capfd):
    layers = [f"x = (x @ w).softmax(1) * {name}" for name in "abcd"]
    program = statements("; ".join([*layers, "return x"]), "x, w, a, b, c, d")
    arguments = make(6, 64, 64).unbind()
    with jitfuse.configured(dump="schedule"):
        kernels = jitfuse.explain(program.scripted, *arguments).kernels
    assert len(dumped(capfd, "schedule")) < len(kernels) == 8
    assert [{call.line.number for call in kernel.calls} for kernel in kernels[1::2]] == [{2}, {3}, {4}, {5}]
    assert_same(program.scripted, program.eager, *arguments, launches=8)
    assert_same(program.scripted, program.eager, *arguments[:4], make(4097)[1:].view(64, 64), arguments[5], launches=8)
