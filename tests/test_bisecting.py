"""The settings for narrowing down a fault."""

import re

import pytest
import torch

import jitfuse
from gradients import assert_same_gradients
from harness import assert_same, counting, dumped, expression, make, run_python, statements


@pytest.mark.parametrize("name", ["tanh", "aten::tanh", "TANH, erf"])
@pytest.mark.parametrize("middle", ["y.tanh()", "y.tanh_()"])
@pytest.mark.cuts
def test_an_excluded_operator_is_left_to_aten(name, middle):
    program = statements(f"y = x.sin() * 2; return {middle}.cos() + 1")
    with jitfuse.configured(exclude=name):
        assert_same(program.scripted, program.eager, make(9), launches=2)
        (left_out,) = jitfuse.explain(program.scripted, make(9)).left_out
    assert left_out.reason == "JITFUSE_EXCLUDE names it"


SCHEDULES = {
    "pointwise": ("x.sin() * 2", (300, 70)),
    "narrow rows": ("x / x.norm(2, 1, True)", (3000, 3)),
    "rows": ("x.softmax(1)", (12, 3000)),
    "long rows": ("x.softmax(1)", (2, 70000)),
    "columns": ("x - x.mean(0)", (3000, 40)),
    "whole": ("x.square().sum()", (300, 700)),
    "transposing": ("x.t().contiguous()", (260, 300)),
    "scan": ("x.cumsum(1)", (5, 700)),
    "matmul": ("(x @ x.t()).relu()", (70, 96)),
    "bundle": ("x.sum(1), x[:7].amax(0), x[1] * 2", (40, 50)),
}


@pytest.mark.parametrize(("blocks", "threads"), [(1, 32), (3, 100)])
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_keeps_to_the_caps(capfd, name, blocks, threads):
    text, shape = SCHEDULES[name]
    program = expression(text)
    with jitfuse.configured(max_blocks=blocks, max_threads=threads, dump="launch_params"):
        assert_same(program.scripted, program.eager, make(*shape))
    for shown in dumped(capfd, "launch_params"):
        grid, block = map(int, re.match(r"grid: (\d+)\nblock: (\d+)", shown).groups())
        assert grid <= blocks
        assert block <= threads


def test_a_norms_gradients_under_the_caps():
    program = expression("torch.layer_norm(x, [64], w, w)", "x, w")
    with jitfuse.configured(max_blocks=5, max_threads=64):
        assert_same_gradients(program.scripted, program.eager, make(600, 64), make(64), order=1)


def test_synchronising_names_the_kernel_and_the_line(tmp_path):
    source = """
    @torch.jit.script
    def f(x, i):
        total = x.softmax(1).sum(0)
        picked = total[i]
        return picked * 2

    jitfuse.enable()
    x = torch.ones(300, 400, device=device)
    f(x, torch.tensor([1, 2], device=device))
    f(x, torch.tensor([1, 400], device=device))
    """
    log = run_python(tmp_path, source, 1, JITFUSE_SYNC="1").stderr
    assert re.search(
        r"== jitfuse: fault\nthe kernel fused_\w*index\w* has faulted: .*\n"
        r"  index at .*script.py:7: picked = total\[i\]\n\n",
        log,
    )


def test_synchronising_turns_replay_off():
    program, x = expression("x.softmax(1).softmax(0)"), make(300, 400)
    with jitfuse.configured(sync=True), counting() as counted:
        for _ in range(5):
            assert_same(program.scripted, program.eager, x)
    assert counted["replays"] == 0


def test_an_edited_source_runs_and_is_never_overwritten(tmp_path):
    x = make(9)

    def result(**settings):
        with jitfuse.configured(dump_dir=tmp_path, **settings):
            return expression("x.sin() * 3.25").scripted(x)

    result()
    (source,) = tmp_path.glob("*.cu")
    edited = source.read_text().replace("3.25f", "5.0f")
    source.write_text(edited)
    torch.testing.assert_close(result(), x.sin() * 3.25)
    torch.testing.assert_close(result(use_edited=True), x.sin() * 5)
    assert source.read_text() == edited


def scaled(x):
    y = x.sin()
    return y * 2


def test_line_information_is_in_the_name_and_the_binary(tmp_path):
    first = scaled.__code__.co_firstlineno
    with jitfuse.configured(line_info=True, dump_dir=tmp_path):
        (kernel,) = jitfuse.explain(torch.jit.script(scaled), make(9)).kernels
    assert kernel.name == f"fused_sin_mul_at_test_bisecting_py_{first + 1}_to_{first + 2}"
    assert f'"{tmp_path / kernel.label}.cu"' in (tmp_path / f"{kernel.label}.ptx").read_text()


@pytest.mark.gpu
def test_the_profiler_shows_the_operators():
    program, x = expression("x.sin().tanh()"), make(9)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        program.scripted(x)
        torch.cuda.synchronize()
    assert "fused_sin_tanh" in {event.name for event in trace.events()}
