"""What a host must survive, and what must keep working beside jitfuse."""

import copy
import os
import subprocess
import sys
import textwrap
import threading

import pytest
import torch
from torch import nn

import jitfuse
from harness import DEVICE, assert_same, counting, expression, fresh_script, make, run_python, shared_library

SOFTMAX = """
f = torch.jit.CompilationUnit("def f(x): return (x * 2).softmax(1)\\n").f
x = torch.randn(8, 50, device=device)
"""


@pytest.mark.gpu
def test_without_nvrtc_it_warns_once(tmp_path):
    source = SOFTMAX + "jitfuse.enable()\nfor y in (x, x, x.double()): assert torch.equal(f(y), (y * 2).softmax(1))"
    log = run_python(tmp_path, source, JITFUSE_STRICT="0", JITFUSE_NVRTC="/no/such/libnvrtc.so").stderr
    assert log.count("falls back to the interpreter: cannot load NVRTC: /no/such/libnvrtc.so") == 1


@pytest.mark.falls_back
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
@pytest.mark.falls_back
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


def test_without_optimisation_the_interpreter_runs_and_one_warning_says_so(tmp_path):
    source = """
    jitfuse.enable()
    with torch.jit.optimized_execution(False):
        for _ in range(2):
            f = torch.jit.CompilationUnit("def f(x): return x * 2 + 1\\n").f
            print(f(torch.ones(1, device=device)).item(), jitfuse.counters()["launches"])
    """
    result = run_python(tmp_path, source)
    assert result.stdout.split() == ["3.0", "0"] * 2
    assert result.stderr.count("graph optimisation is off") == 1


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
@pytest.mark.cuts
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
    loaded = "torch.jit._serialization.load('model.pt')"
    source = f"import torch; x, y = torch.load('call.pt'); torch.testing.assert_close({loaded}(x), y)"
    subprocess.run([sys.executable, "-c", source], cwd=tmp_path, check=True)


def test_past_the_limit_on_operators_the_interpreter_takes_over(tmp_path):
    source = """
    jitfuse.enable()
    graph, ends = torch._C.Graph(), []
    for _ in range(201):  # TorchScript itself would not survive one chain of this length
        ends.append(graph.addInput())
        for _ in range(1000):
            ends[-1] = graph.appendNode(graph.create("aten::neg", ends[-1:], 1)).output()
    results = graph.appendNode(graph.create("prim::ListConstruct", ends, 1)).output()
    graph.registerOutput(results.setType(torch._C.ListType.ofTensors()))
    f, x = torch._C._create_function_from_graph("f", graph), torch.randn(201, 3, device=device)
    assert all(torch.equal(torch.stack(f(*x)), x) for _ in range(2))
    print(jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    """
    result = run_python(tmp_path, source)
    assert result.stdout.split() == ["0", "2"]
    assert result.stderr.count("more than 200000 operators") == 1


def test_past_the_limit_on_plans_the_interpreter_takes_over(tmp_path):
    source = """
    jitfuse.enable()
    f = torch.jit.CompilationUnit("def f(x, at: int): return ([x * 2] * 300)[at]\\n").f
    x = torch.randn(3, device=device)
    assert all(torch.equal(f(x, at), x * 2) for at in [*range(259), 0])
    print(jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    """
    result = run_python(tmp_path, source)
    assert result.stdout.split() == ["257", "3"]
    assert result.stderr.count("more than 256 kinds of arguments") == 1


NO_DRIVER = """
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
extern "C" void* dlopen(const char* name, int flags) {
  static const auto next = reinterpret_cast<void* (*)(const char*, int)>(dlsym(RTLD_NEXT, "dlopen"));
  return next(name && getenv("HIDE_DRIVER") && !strcmp(name, "libcuda.so.1") ? "libhidden.so.1" : name, flags);
}
"""


@pytest.mark.gpu
def test_without_the_driver_it_warns_once(tmp_path):
    source = SOFTMAX + textwrap.dedent("""
    import os
    calls = [(y, (y * 2).softmax(1)) for y in (x, x, x.double())]
    os.environ["HIDE_DRIVER"] = "1"
    jitfuse.enable()
    assert all(torch.equal(f(y), want) for y, want in calls)
    assert (jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == (0, 3)
    """)
    log = run_python(tmp_path, source, JITFUSE_STRICT="0", LD_PRELOAD=shared_library(tmp_path, NO_DRIVER)).stderr
    assert log.count("falls back to the interpreter: cannot load the CUDA driver: libhidden.so.1") == 1


@pytest.mark.gpu
def test_in_a_context_of_the_hosts_own_the_interpreter_runs(tmp_path):
    source = SOFTMAX + textwrap.dedent("""
    import ctypes
    jitfuse.enable()
    want, driver, context = (x * 2).softmax(1).cpu(), ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    def call():
        jitfuse.reset_counters()
        torch.testing.assert_close(f(x).cpu(), want)
        print(jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    call()
    assert driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
    call(), call()
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    call()
    """)
    result = run_python(tmp_path, source, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert result.stdout.splitlines() == ["1 0", "0 1", "0 1", "1 0"]
    assert result.stderr.count("context is not the device's primary one") == 1


def test_compiling_needs_little_of_the_hosts_stack_and_leaves_its_limit_alone(tmp_path):
    source = """
    import resource, threading
    jitfuse.enable()
    f = torch.jit.CompilationUnit("def f(x):\\n" + "  x = x * 0.5 + 0.25\\n" * 200 + "  return x.sum(1)\\n").f
    threading.stack_size(512 << 10)
    thread = threading.Thread(target=lambda: print(f(torch.ones(2, 64, device=device)).tolist()))
    limits = {resource.getrlimit(resource.RLIMIT_STACK)}
    thread.start()
    while thread.is_alive():
        limits.add(resource.getrlimit(resource.RLIMIT_STACK))
    print(len(limits), jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    """
    assert run_python(tmp_path, source).stdout.splitlines() == ["[32.0, 32.0]", "1 1 0"]


def test_the_report_says_why_a_call_that_raises_was_interpreted(tmp_path):
    source = """
    import contextlib
    jitfuse.enable()
    f = torch.jit.CompilationUnit("def f(x): return x.sin() + x.t()\\n").f
    with contextlib.suppress(RuntimeError):
        f(torch.ones(2, 3, device=device))
    """
    assert "1 x a fallback: it raises: The size of tensor a" in run_python(tmp_path, source, JITFUSE_REPORT="1").stderr


@pytest.mark.falls_back
def test_a_call_that_was_declined_does_not_keep_others_from_fusing():
    program, x = expression("x.sin() * 2"), make(3, 3)
    for _ in range(2):
        with counting() as counted:
            assert torch.equal(program.scripted(x.to_sparse()).to_dense(), program.eager(x))
        assert (counted["launches"], counted["fallbacks"]) == (0, 1)
        assert_same(program.scripted, program.eager, x, launches=1)
    with jitfuse.enabled(emulate=False):
        assert_same(program.scripted, program.eager, x.cpu()[0], launches=0, fallbacks=1)
    with jitfuse.enabled(emulate=True):
        assert_same(program.scripted, program.eager, x.cpu()[0], launches=1)


@pytest.mark.falls_back
def test_a_model_that_was_declined_fuses_once_its_weights_allow():
    model = nn.Linear(4, 4).to(DEVICE).requires_grad_(False)
    scripted, x, dense = fresh_script(model), make(3, 4), model.weight
    scripted.weight = torch._neg_view(-dense)
    for _ in range(2):
        assert_same(scripted, model, x, launches=0, fallbacks=1)
    scripted.weight = dense
    assert_same(scripted, model, x, launches=1)


@pytest.mark.falls_back
def test_an_error_in_a_region_of_one_operator_has_the_scripts_line():
    program = expression("torch.softmax(x, 3)")
    with pytest.raises(RuntimeError, match=r"(?s)line 2.*return torch.softmax\(x, 3\).*Dimension out of range"):
        program.scripted(make(3))
