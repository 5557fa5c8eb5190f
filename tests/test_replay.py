"""Plans that are bound by the host replay as graphs, and nothing but the time shows it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import jitfuse
from gradients import assert_same_gradients
from harness import DEVICE, Program, assert_same, assert_same_effects, counting, make, run_python, statements

KERNELS = "y = (x * s).softmax(0); z = y - y.mean(1, keepdim=True); return (z * w[0, 0, 0]).cumsum(0), y"
LIBRARY = "y = torch.conv_transpose1d(x.t().unsqueeze(0), w).tanh() * s; return torch.conv_transpose1d(y, w), y"
each_program = pytest.mark.parametrize("text", [KERNELS, LIBRARY], ids=["kernels", "library"])


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def program_of(text):
    return statements(text, "x, w, s: float")


def call(rows=20, scale=0.5):
    return make(rows, 24), make(24, 24, 3) / 16, scale


def warmed(text):
    """Called often enough, and on enough different tensors, to have its graph."""
    program, calls = program_of(text), [call() for _ in range(5)]
    program.kept = [program.scripted(*each) for each in calls]
    assert jitfuse.replays() > 0
    return program


def assert_replays(program, *arguments):
    with counting() as counted:
        results = assert_same(program.scripted, program.eager, *arguments)
    assert (counted["replays"], counted["plans"]) == (1, 0)
    return results


@each_program
def test_new_pointers_and_scalars_patch_the_graph(text):
    program = warmed(text)
    calls = [call(scale=0.1 * step + 0.2) for step in range(4)]
    results = [assert_replays(program, *each) for each in calls]
    for each, kept in zip(calls, results, strict=True):  # a later call has overwritten none
        torch.testing.assert_close(kept, program.eager(*each))


@each_program
def test_a_replay_has_the_bits_of_the_first_call(text):
    program, arguments = program_of(text), call()
    first = program.scripted(*arguments)
    for _ in range(5):
        torch.testing.assert_close(program.scripted(*arguments), first, rtol=0, atol=0)
    assert jitfuse.replays() > 0


def test_new_sizes_patch_the_graph():
    program = statements("y = x.exp(); return y.t() / y.sum(1), y.flip(0) * y.sum(1)[0]")
    for rows in (20, 24, 28, 24):
        program.scripted(make(rows, 24))
    for rows in (32, 20, 28):
        assert_replays(program, make(rows, 24))


def test_each_size_of_a_library_step_has_a_graph_from_a_bounded_set():
    program, weight = program_of(LIBRARY), call()[1]
    inputs = [make(8 + 4 * step, 24) for step in range(24)]
    for _ in range(4):
        with counting() as counted:
            for x in inputs:
                assert_same(program.scripted, program.eager, x, weight, 0.5)
    assert 8 <= counted["replays"] <= 16


AROUND_A_STEP = (
    "y = x.softmax(0).softmax(1).cumsum(0) * s;"
    "z = torch.conv_transpose1d(y.t().unsqueeze(0), w)[0];"
    "return z.softmax(0).softmax(1).cumsum(0), y"
)


def test_kernels_around_a_library_step_replay_at_sizes_that_never_repeat():
    program, calls = program_of(AROUND_A_STEP), [call(rows, rows / 64) for rows in range(33, 60, 2)]
    for each in calls[:4]:
        program.scripted(*each)
    results = [assert_replays(program, *each) for each in calls[4:]]
    for each, kept in zip(calls[4:], results, strict=True):
        torch.testing.assert_close(kept, program.eager(*each))
    assert jitfuse.library_steps() == len(calls)


def test_such_kernels_write_and_differentiate_as_in_eager():
    program = program_of(AROUND_A_STEP)
    writer = program_of(AROUND_A_STEP.replace("z = ", "x.add_(y); z = "))
    for rows in range(33, 45, 2):
        with counting() as counted:
            assert_same_gradients(program.scripted, program.eager, *call(rows), order=1)
            assert_same_effects(writer.scripted, writer.eager, *call(rows))
    assert counted["replays"] >= 3


def test_weights_may_change_in_place_and_be_replaced():
    program, (x, weight, scale) = program_of(LIBRARY), call()
    for step in range(12):
        weight = weight.clone() if step % 4 == 3 else weight.mul_(0.9)
        assert_same(program.scripted, program.eager, x, weight, scale)
    assert jitfuse.replays() >= 4


def test_an_operand_that_moves_may_be_unaligned():
    program, weight = warmed(LIBRARY), call()[1]
    for skip in (1, 1, 1, 2, 0):
        assert_same(program.scripted, program.eager, make(500)[skip : skip + 480].view(20, 24), weight, 0.5)


def test_writes_and_random_numbers_are_new_in_each_replay():
    program = statements("x.sub_(x.mean(0)); x.div_(x.abs().sum(1, keepdim=True)); return x.sum(0)")
    for _ in range(4):
        assert_same_effects(program.scripted, program.eager, make(20, 24))
    assert jitfuse.replays() == 3
    draws = statements("y = torch.rand_like(x); return y - y.mean(0), y.softmax(0).sum(1)").scripted
    assert len({draws(make(20, 24))[1][0].item() for _ in range(5)}) == 5
    assert jitfuse.replays() == 7


@each_program
def test_backward_replays_too_and_keeps_what_each_call_saved(text):
    program = program_of(text)
    for _ in range(4):
        assert_same_gradients(program.scripted, program.eager, *call())
    calls = [tuple(each.requires_grad_() for each in call()[:2]) for _ in range(8)]
    losses = [program.scripted(*each, 0.5)[0].square().sum() for each in calls]
    with counting() as counted:
        got = [torch.autograd.grad(loss, each) for loss, each in zip(losses, calls, strict=True)]
    assert counted["replays"] >= 4
    want = [torch.autograd.grad(program.eager(*each, 0.5)[0].square().sum(), each) for each in calls]
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def test_graphs_can_be_turned_off(tmp_path):
    program = warmed(KERNELS)
    jitfuse.use_graphs(False)
    try:
        with counting() as counted:
            assert_same(program.scripted, program.eager, *call())
    finally:
        jitfuse.use_graphs()
    assert counted["replays"] == 0
    assert_replays(program, *call())
    source = """
        jitfuse.enable()
        f = torch.jit.CompilationUnit("def f(x): return x.softmax(0).softmax(1)\\n").f
        for _ in range(4):
            f(torch.ones(20, 24, device=device))
        print(jitfuse.counters()["launches"], jitfuse.replays())
    """
    assert run_python(tmp_path, source, JITFUSE_NO_GRAPHS="1").stdout == "8 0\n"


@each_program
@pytest.mark.parametrize("own_streams", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_threads_share_a_plan(text, own_streams):
    program = program_of(text)
    calls = [call(20, 0.2 + 0.1 * thread) for thread in range(4)]
    wanted = [program.eager(*each) for each in calls]
    if DEVICE == "cuda":
        torch.cuda.synchronize()

    def work(arguments):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else None):
            results = [program.scripted(*arguments) for _ in range(200 if DEVICE == "cuda" else 6)]
            if DEVICE == "cuda":
                torch.cuda.current_stream().synchronize()
        return results

    with ThreadPoolExecutor(4) as threads:
        for results, want in zip(threads.map(work, calls), wanted, strict=True):
            for got in results:
                torch.testing.assert_close(got, want)
    assert jitfuse.replays() > 0
    assert jitfuse.counters()["fallbacks"] == 0


@pytest.mark.gpu
def test_another_thread_may_synchronize_the_device_meanwhile():
    def record():
        for _ in range(12):
            warmed(LIBRARY)

    with ThreadPoolExecutor(1) as thread:
        recording = thread.submit(record)
        while not recording.done():
            torch.cuda.synchronize()
        recording.result()


@pytest.mark.gpu
@each_program
def test_a_callers_graph_captures_the_plain_launches(text):
    program, (x, weight, scale) = warmed(text), call()
    graph = torch.cuda.CUDAGraph()
    with counting() as counted, torch.cuda.graph(graph):
        results = program.scripted(x, weight, scale)
    assert (counted["replays"], counted["fallbacks"]) == (0, 0)
    for _ in range(2):
        x.copy_(make(20, 24))
        graph.replay()
        assert_replays(program, *call())
        torch.testing.assert_close(results, program.eager(x, weight, scale))


@pytest.mark.gpu
def test_work_that_fills_the_device_is_launched_plainly():
    program = program_of(KERNELS)
    for _ in range(3):
        program.scripted(make(4096, 4096), *call()[1:])
    assert jitfuse.replays() == 0


@pytest.mark.gpu
def test_what_graphs_keep_is_shared_and_goes_with_the_model():
    def kept():
        gc.collect()
        torch.cuda.empty_cache()
        return sum(each["total_size"] for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] != (0, 0))

    with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
        before = kept()
        programs = [warmed(LIBRARY)]
        one = kept()
        programs += [warmed(LIBRARY) for _ in range(3)]
        assert before < one == kept()
        programs.clear()
        assert kept() == before


@pytest.mark.gpu
def test_reductions_across_the_grid_and_clusters_replay():
    program = Program("""
        def f(x, y):
            z = y.softmax(1)
            return (x - x.mean()) * z[0, 0], (x * z[0, 1]).sum()
    """)
    for _ in range(5):
        assert_same(program.scripted, program.eager, make(300_000), make(2, 100_000))
    assert jitfuse.replays() == 4
