"""What stands around a call: TorchScript's executor and passes, other threads, and the memory of a first call."""

import threading

import pytest
import torch
from torch import nn

import jitfuse
from harness import DEVICE, assert_same, assert_same_effects, counting, expression, fresh_script, make, statements

assert_close = torch.testing.assert_close


@pytest.mark.parametrize(
    "setter, value",
    [
        (torch._C._jit_set_profiling_executor, False),
        (torch._C._jit_set_profiling_mode, False),
        (torch._C._jit_set_num_profiled_runs, 5),
        (torch._C._jit_set_fusion_strategy, [("STATIC", 0)]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_executor_settings_do_not_stop_fusion(setter, value):
    program, before = expression("x.sin() * 2"), setter(value)
    try:
        for _ in range(3):
            assert_same(program.scripted, program.eager, make(9), launches=1)
    finally:
        setter(before)


def test_strict_fusion_refuses_what_is_left_out():
    def inverting(x):
        with torch.jit.strict_fusion():
            return torch.linalg.pinv(x + 1) * 2

    with pytest.raises(RuntimeError, match=r"(?s)unfused.*linalg_pinv"):
        fresh_script(inverting)(make(3, 3))


class Twins(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            frozen = (x * 3).tanh()
        return (x * 3).tanh() * frozen


def test_a_loaded_submodule_keeps_twins_apart():
    model, x = nn.Sequential(Twins(), nn.Tanh()), make(7).requires_grad_()
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (fresh_script(model), model)))
    assert jitfuse.counters()["launches"] > 0


def test_a_norm_whose_result_is_unused_still_updates_its_statistics():
    program = statements("torch.batch_norm(x, None, None, m, v, True, 0.1, 1e-5, False); return x * 2", "x, m, v")
    assert_same_effects(program.scripted, program.eager, make(6, 4), make(4), make(4).abs())


@pytest.mark.parametrize("text", ["x * 1", "x + 0", "x * 1.0", "x / 1", "x - 0"])
def test_a_neutral_operand_still_makes_a_new_tensor(text):
    program = statements(f"y = {text}; y.add_(1); return y")
    assert_same_effects(program.scripted, program.eager, make(6))


@pytest.mark.parametrize(
    "text, dtype",
    [
        ("x[:, :3] += 1; x[:, 5:] += 1", torch.float32),
        ("x[:, 0].add_(1); x[:, 7].mul_(2)", torch.int8),
        ("x.index_add_(1, torch.arange(2, device=x.device), torch.ones_like(x[:, :2]))", torch.float32),
        ("x.index_fill_(1, torch.arange(2, device=x.device), 5)", torch.float16),
    ],
)
def test_a_write_leaves_another_threads_column_alone(text, dtype):
    program, x, done = statements(text), torch.zeros(4096, 8, dtype=dtype, device=DEVICE), threading.Event()
    program.scripted(x)

    def write():
        while not done.is_set():
            program.scripted(x)

    (thread := threading.Thread(target=write)).start()
    try:
        for count in range(1, 120):
            x[:, 4] += 1
            assert (x[:, 4] == count).all()
    finally:
        done.set()
        thread.join()
    assert jitfuse.counters()["launches"] > 1


def test_a_first_call_leaves_the_generator_where_later_calls_do():
    program, x, states = expression("x + torch.rand_like(x)"), make(50), []
    for _ in range(2):
        torch.manual_seed(3)
        with counting() as counted:
            states.append((program.scripted(x), torch.rand(4, device=DEVICE)))
        assert counted["launches"] == 1
    assert_close(*states, rtol=0, atol=0)
