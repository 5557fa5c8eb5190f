"""What a host must survive, and what must keep working beside jitfuse."""

import copy
import os
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

import jitfuse
from harness import DEVICE, assert_same, counting, expression, make, run_python

SOFTMAX = """
f = torch.jit.CompilationUnit("def f(x): return (x * 2).softmax(1)\\n").f
x = torch.randn(8, 50, device=device)
"""


@pytest.mark.gpu
def test_without_nvrtc_it_warns_once(tmp_path):
    source = SOFTMAX + "jitfuse.enable()\nfor y in (x, x, x.double()): assert torch.equal(f(y), (y * 2).softmax(1))"
    log = run_python(tmp_path, source, JITFUSE_STRICT="0", JITFUSE_NVRTC="/no/such/libnvrtc.so").stderr
    assert log.count("falls back to the interpreter: cannot load NVRTC: /no/such/libnvrtc.so") == 1


def test_a_failed_compilation_warns_once_with_the_log(tmp_path, recwarn):
    x = make(9)
    with jitfuse.configured(dump_dir=tmp_path, use_edited=True, strict=False):
        expression("x.sin() * 7.375").scripted(x)
        (source,) = tmp_path.glob("*.cu")
        source.write_text("nonsense x;")
        program = expression("x.sin() * 7.375")
        for _ in range(3):
            assert_same(program.scripted, program.eager, x, launches=0, fallbacks=1)
    (warning,) = (str(each.message) for each in recwarn if "jitfuse" in str(each.message))
    assert "nvrtcCompileProgram failed with NVRTC_ERROR_COMPILATION" in warning
    assert "nonsense" in warning
    assert "architecture" not in warning


@pytest.mark.gpu
def test_after_running_out_of_memory_the_next_call_works():
    program = expression("(x[:, None] * x).sin()")
    for _ in range(2):  # without a plan, and with one
        with pytest.raises(RuntimeError, match="CUDA out of memory"):
            program.scripted(make(1 << 19))
        assert_same(program.scripted, program.eager, make(100), launches=1)


def test_doctor():
    def doctor(**variables):
        command = [sys.executable, "-m", "jitfuse", "doctor"]
        done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=False)
        failed = [line.split()[1] for line in done.stdout.splitlines() if not line.startswith("ok")]
        assert done.returncode == bool(failed)
        return failed, done.stdout

    failed, text = doctor()
    assert failed == ([] if DEVICE == "cuda" else ["GPU:"])
    assert "ok      kernel: equal to eager" in text
    failed, text = doctor(JITFUSE_NVRTC="/no/such.so", JITFUSE_COMPILE="later")
    assert {"settings:", "NVRTC:", "kernel:"} <= set(failed)
    assert 'JITFUSE_COMPILE is "later"' in text


@pytest.mark.parametrize("mode", ["background", "foreground"])
def test_exit_in_the_middle_of_compiling(tmp_path, mode):
    source = """
    import threading, time
    jitfuse.enable()
    x = torch.randn(8, 50, device=device)
    def compile_forever():
        for number in range(10000):
            torch.jit.CompilationUnit(f"def f(x): return (x * {number}.5).softmax(1)\\n").f(x)
    """
    start = "for number in range(6): torch.jit.CompilationUnit(f'def f(x): return (x * {number}.5).softmax(1)\\n').f(x)"
    daemon = "threading.Thread(target=compile_forever, daemon=True).start()\n"
    daemon += "    while not jitfuse.counters()['plans']: time.sleep(0.01)"
    result = run_python(tmp_path, source + (start if mode == "background" else daemon), JITFUSE_COMPILE=mode)
    assert "terminate" not in result.stderr


def test_fork_after_import(tmp_path):
    source = """
import os
jitfuse.enable()
if (child := os.fork()) != 0:
    assert os.waitpid(child, 0)[1] == 0
"""
    source += SOFTMAX + "torch.testing.assert_close(f(x), (x * 2).softmax(1))\nprint(jitfuse.counters()['launches'])"
    assert run_python(tmp_path, source).stdout.split() == ["1", "1"]


def test_python_runs_while_another_thread_compiles():
    program, x, seen = expression("x.softmax(1) * 9.625"), make(8, 50), set()
    thread = threading.Thread(target=program.scripted, args=(x,))
    thread.start()
    while thread.is_alive():
        counted = jitfuse.counters()
        seen.add((counted["plans"], counted["kernels_compiled"]))
    assert (1, 0) in seen


def test_past_the_limit_on_kernels_the_interpreter_takes_over(tmp_path):
    source = """
    jitfuse.enable()
    x = torch.randn(9, device=device)
    for number in range(5):
        f = torch.jit.CompilationUnit(f"def f(x): return x * {number}.5\\n").f
        assert all(torch.equal(f(x), x * (number + 0.5)) for _ in range(2))
    print(jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    """
    result = run_python(tmp_path, source, JITFUSE_MAX_KERNELS="2", JITFUSE_REPORT="1")
    assert result.stdout.split() == ["4", "6"]
    assert result.stderr.count("interpreter: a device has 2 kernels already") == 1
    assert "fallbacks: 6\n" in result.stderr
    assert "3 x a fallback: a device has 2 kernels already" in result.stderr


def test_past_the_limit_on_rank_the_interpreter_takes_over(tmp_path):
    source = """
    jitfuse.enable()
    f = torch.jit.CompilationUnit("def f(x): return x * 2 + 1\\n").f
    for rank in (64, 65, 65):
        x = torch.randn(3, *[1] * (rank - 1), device=device)
        assert torch.equal(f(x).flatten(), x.flatten() * 2 + 1)
    print(jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    """
    result = run_python(tmp_path, source)
    assert result.stdout.split() == ["1", "2"]
    assert result.stderr.count("more than 64 axes") == 1


def test_enable_warns_of_executor_settings():
    with torch.jit.optimized_execution(False), pytest.warns(RuntimeWarning, match="graph optimisation is off"):
        jitfuse.enable()


def test_without_optimisation_the_interpreter_runs():
    program = expression("x.sin() * 2")
    with torch.jit.optimized_execution(False):
        assert_same(program.scripted, program.eager, make(9), launches=0)


@pytest.mark.parametrize("name", ["none", "fuser1"])
def test_pytorchs_choice_of_fuser_keeps_working(name):
    program = expression("x.sin() * 2")
    with torch.jit.fuser(name):
        for _ in range(3):
            assert_same(program.scripted, program.eager, make(9), launches=1)


@torch.library.custom_op("jitfuse_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def test_a_custom_operator_between_regions():
    program = expression("torch.ops.jitfuse_tests.twice(x.sin()).cos()")
    assert_same(program.scripted, program.eager, make(9), launches=2)


def test_fork_and_wait():
    def part(x):
        return x.sin() * 2

    def whole(x):
        futures = [torch.jit.fork(part, x + 1.0), torch.jit.fork(part, x + 2.0)]
        return torch.jit.wait(futures[0]).cos() + torch.jit.wait(futures[1])

    assert_same(torch.jit.script(whole), whole, make(9))


class Packed(nn.Module):
    """Its weights are a TorchBind object."""

    def __init__(self):
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(torch.randn(4, 8), torch.randn(4))

    def forward(self, x):
        return torch.ops.quantized.linear_dynamic_fp16(x.sin().cpu(), self.packed).to(x.device).cos() * 2


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="needs FBGEMM")
def test_a_torchbind_object():
    model, x = Packed(), make(3, 8)
    with counting() as counted:
        torch.testing.assert_close(torch.jit.script(model)(x), model(x))
    assert counted["launches"] >= 2


def network():
    return (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Softmax(1)).to(DEVICE).eval()
    )


@pytest.mark.parametrize("prepare", [torch.jit.freeze, torch.jit.optimize_for_inference, copy.deepcopy])
def test_a_prepared_model_fuses_and_loads_in_plain_pytorch(tmp_path, prepare):
    model, x = network().double(), make(2, 3, 8, 8, dtype=torch.float64)
    scripted = torch.jit.script(model)
    scripted(x)
    prepared = prepare(scripted)
    with counting() as counted, torch.no_grad():
        torch.testing.assert_close(prepared(x), model(x))
    assert (counted["launches"] > 0, counted["fallbacks"]) == (True, 0)
    prepared.save(str(tmp_path / "model.pt"))
    torch.save((x, model(x).detach()), tmp_path / "call.pt")
    source = "import torch; x, y = torch.load('call.pt'); torch.testing.assert_close(torch.jit.load('model.pt')(x), y)"
    subprocess.run([sys.executable, "-c", source], cwd=tmp_path, check=True)
