"""A recurrence with small weights is one kernel for all its steps."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import jitfuse
from gradients import assert_gradients_match_eager
from harness import DEVICE, FLOATS, Program, assert_effects_match_eager, assert_same, counting, make, name_of, widened

LSTM = "i, f, g, o = gates.chunk(4, 1); c = f.sigmoid() * c + i.sigmoid() * g.tanh(); h = o.sigmoid() * c.tanh()"
CELLS = {
    "lstm": "gates = x + h @ w; " + LSTM,
    "normalised": "gates = x + torch.layer_norm(h @ w, [w.size(1)], b); " + LSTM + "; c = c - c.mean(1, True)",
    "input_matmul": "gates = torch.addmm(b, x[:, : w.size(0)], w * 2) + h @ w; " + LSTM,
    "two_matmuls": "h = ((x + h @ w).tanh() @ w.t()).sin() + c; c = c * 0.5 + h * 0.25",
    "neighbours": "h = (x + h @ w)[:, : h.size(1)].tanh() + c.roll(1, 1); c = c.flip(1) * 0.5 + h * 0.125",
    "softmax": "h = (x + h @ w).softmax(1)[:, 1 : h.size(1) + 1] * 8",
    "masked": "h = torch.where(x[:, :1] > 0, (x + h @ w).tanh()[:, : h.size(1)], h)",
    "counted": "h = (x * t + h @ w).tanh()[:, : h.size(1)]",
}


def loop(cell, times="range(xs.size(0))", results="torch.stack(outputs), c"):
    body = "; ".join(["x = xs[t]", cell, "outputs.append(h)"]).replace("; ", "\n            ")
    return Program(f"""
    def f(xs, h, c, w, b):
        outputs = []
        for t in {times}:
            {body}
        return {results}
    """)


def call_of(steps, batch, width, dtype=torch.float32):
    shapes = [(steps, batch, 4 * width), (batch, width), (batch, width), (4 * width,)]
    *rest, bias = (make(*shape, dtype=dtype) / 4 for shape in shapes)
    return *rest, make(width, 4 * width, dtype=dtype) / (4 * width**0.5), bias


def recurrences(function, *call):
    return [each for each in jitfuse.explain(function, *call).kernels if "recurrence" in each.schedule]


@pytest.mark.parametrize("cell", CELLS)
def test_an_unrolled_loop_is_rolled_up(cell):
    program, call = loop(CELLS[cell]), call_of(8, 3, 18)
    assert_same(program.scripted, program.eager, *call, launches=1 if cell in ("lstm", "normalised") else None)
    assert len(recurrences(program.scripted, *call)) == 1


@pytest.mark.parametrize(
    ("times", "results"),
    [
        ("range(xs.size(0) - 1, -1, -1)", "torch.stack(outputs[::-1], 1)"),
        ("range(0, xs.size(0), 2)", "torch.cat(outputs), h"),
        ("[3, 1, 4, 1, 5, 9, 2, 6]", "outputs[2], c.sum()"),
    ],
)
def test_any_order_of_steps_and_any_use_of_them(times, results):
    program, call = loop(CELLS["lstm"], times, results), call_of(12, 2, 18)
    assert_same(program.scripted, program.eager, *call)
    assert len(recurrences(program.scripted, *call)) == 1


@pytest.mark.parametrize(
    ("batch", "width", "dtype", "layout"),
    [
        (1, 131, torch.float32, "[block 4, row 1,"),
        (2, 72, torch.float64, "4 of 6 chunks in registers"),
        (2, 112, torch.float16, "8 of 14 chunks in registers"),
        (1, 160, torch.bfloat16, "[block 8, row 1,"),
    ],
    ids=str,
)
def test_weights_spread_over_registers_shared_memory_and_a_cluster(batch, width, dtype, layout):
    program, call = loop(CELLS["lstm"]), call_of(5, batch, width, dtype)
    assert_same(program.scripted, program.eager, *call, launches=1)
    assert layout in recurrences(program.scripted, *call)[0].schedule


def test_a_cluster_takes_several_rows_and_the_last_fewer():
    program, call = loop("h = (x[:, : h.size(1)] + h @ w).tanh()", results="h"), call_of(5, 17, 512)
    call = (*call[:3], call[3][:, :512], call[4])
    assert_same(program.scripted, program.eager, *call, launches=1)
    assert "row 2," in recurrences(program.scripted, *call)[0].schedule


@pytest.mark.parametrize("limit", [{"max_arch": 75}, {"max_threads": 32}, {"max_blocks": 2}], ids=str)
def test_older_gpus_and_limits(limit):
    program, call = loop(CELLS["normalised"]), call_of(6, 5, 19)
    with jitfuse.configured(verify=True, **limit):
        assert_same(program.scripted, program.eager, *call, launches=1)


def test_special_values_stay_in_their_row_and_column():
    program, call = loop("h = x[:, : h.size(1)] + h @ w", results="torch.stack(outputs)"), call_of(5, 3, 19)
    xs, h, c, w, b = call
    xs[2, 1, 3], w[18, 18] = torch.nan, torch.inf
    assert_same(program.scripted, program.eager, xs, h, c, w[:, :19], b, launches=1)


@pytest.mark.parametrize("other", ["h.mean(0)", "h.roll(1, 0)", "torch.cat([h[1:], c[:1]])"])
def test_rows_that_need_each_other_stay_unrolled(other):
    program, call = loop(f"h = (h @ w)[:, :18].tanh() - {other}"), call_of(6, 4, 18)
    assert_same(program.scripted, program.eager, *call)
    assert recurrences(program.scripted, *call) == []


def test_other_batches_need_no_new_kernel():
    program = loop(CELLS["lstm"])
    with counting() as counted:
        for batch in (3, 7, 2):
            assert_same(program.scripted, program.eager, *call_of(6, batch, 17), launches=1)
    assert counted["plans"] == counted["kernels_compiled"] + counted["cache_hits"] == 1


def test_a_state_may_be_written_back():
    program = loop("h.copy_((x + h @ w)[:, :18].tanh()); xs[t, :, :18] = h", results="c * 2")
    call = call_of(6, 3, 18)
    assert_effects_match_eager(program, call, launches=None)
    assert len(recurrences(program.scripted, *call)) == 1


def test_each_step_draws_its_own_mask():
    program, call = loop("h = torch.dropout((x + h @ w)[:, :18].sigmoid(), 0.5, True)"), call_of(6, 3, 18)
    xs, h, _, w, _ = call
    got = program.scripted(*call)[0]
    assert_close(got, (xs + torch.cat([h[None], got[:-1]]) @ w)[..., :18].sigmoid() * 2 * (got != 0))
    assert len((got != 0).flatten(1).unique(dim=0)) == 6
    assert len(recurrences(program.scripted, *call)) == 1


def test_backward_is_a_recurrence_too():
    program, call = loop(CELLS["normalised"]), call_of(9, 3, 18, torch.float64)
    assert_gradients_match_eager(program, call, order=1)
    found = recurrences(program.scripted, *(each.requires_grad_() for each in call))
    assert [each.backward for each in found] == [False, True]


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@torch.no_grad()
def test_a_layer_takes_any_length_with_one_plan(dtype):
    model = nn.GRU(5, 6).to(DEVICE, dtype)
    compiled = torch.jit.trace(model, make(12, 3, 5, dtype=dtype), check_trace=False)
    exact = nn.GRU(5, 6).to(DEVICE, torch.float64)
    exact.load_state_dict(model.state_dict())
    with counting() as counted:
        for steps in (12, 40):
            x = make(steps, 3, 5, dtype=dtype)
            got = widened(compiled(x))
            assert_close(got, exact(x.double()), rtol=0, atol=8 * torch.finfo(dtype).eps, check_dtype=False)
    assert (counted["plans"], counted["library_steps"]) == (1, 0)


@pytest.mark.parametrize("width", [6, 130])
@torch.no_grad()
def test_both_directions_share_a_launch(width):
    model, x = nn.LSTM(5, width, bidirectional=True).to(DEVICE), make(9, 2, 5)
    compiled = torch.jit.trace(model, x, check_trace=False)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert [each.schedule.count("recurrence") for each in recurrences(compiled, x)] == [2]
