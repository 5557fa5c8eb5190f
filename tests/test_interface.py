"""The switch, the counters, the settings, and what happens to calls that are not fused."""

import io
import subprocess
import sys
import threading

import pytest
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import jitfuse
from harness import (
    DEVICE,
    assert_matches_eager,
    assert_same,
    counting,
    expression,
    fresh_script,
    make,
    run_python,
)

EMULATE = DEVICE == "cpu"


def chain(x: Tensor):
    return torch.sigmoid(x * 2 + 1) * x


def executor_settings():
    runs = torch._C._jit_set_num_profiled_runs(1)
    torch._C._jit_set_num_profiled_runs(runs)
    return runs, torch._C._jit_texpr_fuser_enabled(), torch._C._jit_can_fuse_on_gpu(), torch._C._jit_can_fuse_on_cpu()


def has_region():
    return "jitfuse::Region" in str(torch.jit.last_executed_optimized_graph())


def test_the_first_call_is_one_kernel_and_later_calls_compile_nothing():
    program = expression("torch.erf(x * 0.123) - x")
    assert_matches_eager(program, make(8, 96))
    assert has_region()
    assert jitfuse.counters() == dict(regions=1, plans=1, kernels_compiled=1, cache_hits=0, launches=1, fallbacks=0)
    jitfuse.reset_counters()
    assert_matches_eager(program, make(8, 96), make(501, 40))
    assert jitfuse.counters() == dict(regions=0, plans=0, kernels_compiled=0, cache_hits=0, launches=2, fallbacks=0)


def test_equal_kernels_compile_once():
    assert_matches_eager(chain, make(5))
    with counting() as counted:
        assert_matches_eager(chain, make(7))
    assert (counted["kernels_compiled"], counted["cache_hits"]) == (0, 1)


@pytest.mark.falls_back
def test_off_on_off_on():
    jitfuse.disable()
    scripted, x = fresh_script(chain), make(9)
    assert_same(scripted, chain, x, launches=0)
    assert not has_region()

    jitfuse.enable(emulate=EMULATE)
    jitfuse.reset(scripted)
    assert_same(scripted, chain, x, launches=1)
    assert has_region()

    jitfuse.disable()
    assert_same(scripted, chain, x, launches=0, fallbacks=1)

    jitfuse.enable(emulate=EMULATE)
    assert_same(scripted, chain, x, launches=1)
    assert jitfuse.counters()["plans"] == 1


def test_reset_reaches_functions_methods_and_submodules():
    jitfuse.disable()
    function = expression("x.sin() * 2").scripted
    module = torch.jit.script(torch.nn.Sequential(torch.nn.Softsign(), torch.nn.Tanhshrink()))
    inner = next(module.children())
    for callee, target in ((function, function), (module, module.forward), (inner, module)):
        jitfuse.disable()
        for _ in range(3):
            callee(make(4))
        jitfuse.enable(emulate=EMULATE)
        callee(make(4))
        assert not has_region()
        jitfuse.reset(target)
        callee(make(4))
        assert has_region()
    with pytest.raises(TypeError, match="not function"):
        jitfuse.reset(chain)


def test_pytorchs_settings_stay_as_they_are():
    jitfuse.disable()
    usual = torch._C._jit_set_num_profiled_runs(3)
    before = executor_settings()
    jitfuse.enable()
    assert executor_settings() == before
    torch._C._jit_set_num_profiled_runs(usual)


def test_enabled_nests():
    jitfuse.disable()
    before = executor_settings()
    with jitfuse.enabled(emulate=EMULATE):
        with pytest.raises(KeyError), jitfuse.enabled():
            assert_matches_eager(chain, make(3))
            jitfuse.disable()
            raise KeyError
        assert jitfuse.is_enabled()
        assert_matches_eager(chain, make(3))
    assert not jitfuse.is_enabled()
    assert executor_settings() == before


@pytest.mark.parametrize(("value", "on"), [("1", False), (" ON ", False), ("0", True), ("", True), ("False", True)])
def test_disable_variable(monkeypatch, value, on):
    monkeypatch.setenv("JITFUSE_DISABLE", value)
    jitfuse.enable()
    assert jitfuse.is_enabled() == on


@pytest.mark.falls_back
def test_emulate_variable(monkeypatch):
    x = torch.randn(5)
    jitfuse.enable()
    assert_matches_eager(chain, x, launches=0, fallbacks=1)
    monkeypatch.setenv("JITFUSE_EMULATE", "yes")
    jitfuse.enable()
    assert_matches_eager(chain, x, launches=1)


@pytest.mark.parametrize("name", ["JITFUSE_STRICT", "JITFUSE_DISABLE", "JITFUSE_EMULATE", "JITFUSE_MAX_ARCH"])
def test_a_bad_setting_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "maybe")
    with pytest.raises(ValueError, match=f'{name} is "maybe"'):
        jitfuse.enable()


@pytest.mark.falls_back
def test_a_failure_raises_when_strict_and_otherwise_warns_once(monkeypatch, recwarn):
    monkeypatch.setenv("JITFUSE_CXX", "no such; compiler")
    jitfuse.enable(emulate=True)
    program, x = expression("x.cosh() * 0.8125"), torch.randn(4)
    with pytest.raises(RuntimeError, match='cannot start the C\\+\\+ compiler "no such; compiler"'):
        program.scripted(x)
    monkeypatch.setenv("JITFUSE_STRICT", "0")
    jitfuse.enable(emulate=True)
    assert_matches_eager(program, x, x, x.double(), launches=0, fallbacks=1)
    assert len([warning for warning in recwarn if "no such; compiler" in str(warning.message)]) == 1


@pytest.mark.cuts
@pytest.mark.falls_back
def test_a_failure_after_a_cut_goes_on_in_the_interpreter(monkeypatch, recwarn):
    def f(x: Tensor, steps: int):
        y = torch.nextafter(x, x)
        for i in range(steps):
            y = y * 0.40625 if i % 2 == 0 else y + x
        return y

    monkeypatch.setenv("JITFUSE_CXX", "false")
    monkeypatch.setenv("JITFUSE_STRICT", "0")
    jitfuse.enable(emulate=True)
    assert_matches_eager(f, (torch.randn(4).half(), 11), launches=0, fallbacks=1)
    assert any('compiler "false" failed' in str(warning.message) for warning in recwarn)


def test_what_needs_no_gradient_fuses_beside_a_tensor_that_does():
    program = expression("(x > 0) & (x.detach() * 2 < 1), torch.ones_like(x), x.detach()[1:]")
    assert_matches_eager(program, make(5).requires_grad_())


@pytest.mark.falls_back
def test_tensors_that_are_not_plain_are_the_interpreters():
    program = expression("x * 2 + x")
    assert_matches_eager(program, make(3, 3))
    with counting() as counted:
        assert torch.equal(program.scripted(torch.eye(3, device=DEVICE).to_sparse()).to_dense().cpu(), 3 * torch.eye(3))
        assert program.scripted(torch.empty(3, 3, device="meta")).is_meta
        x = make(3, 3)
        assert torch.equal(program.scripted(torch._neg_view(x)), program.eager(-x))
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(program.scripted(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
        assert torch.equal(tangent, torch.full_like(x, 3))
        assert torch.equal(torch.vmap(lambda row: program.scripted(row))(x), program.eager(x))
    assert counted["fallbacks"] >= 5


@pytest.mark.falls_back
def test_a_dispatch_mode_sees_every_operator():
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    scripted, x = assert_matches_eager(chain, make(3)), make(3)
    with Watch():
        scripted(x)
    assert seen == ["mul", "add", "sigmoid", "mul"]


def test_autocast():
    program, x = expression("x.exp() * 2, x.prod()"), make(8, dtype=torch.bfloat16)
    assert [each.dtype for each in program.scripted(x)] == [torch.bfloat16] * 2
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        assert assert_same(program.scripted, program.eager, x, launches=1)[1].dtype == torch.float32


def test_a_model_saved_while_fusing_has_no_regions():
    scripted = assert_matches_eager(chain, make(3))
    archive = io.BytesIO()
    torch.jit.save(scripted, archive)
    assert b"jitfuse::" not in archive.getvalue()
    jitfuse.disable()
    archive.seek(0)
    assert_same(torch.jit.load(archive), chain, make(3), launches=0)


def test_threads_share_a_function():
    scripted, wrong = fresh_script(chain), []

    def work(offset):
        for i in range(40):
            x = make(1 + (i + offset) % 5, 1 + i % 9)
            if not torch.allclose(scripted(x), chain(x), atol=1e-6):
                wrong.append(x.shape)

    threads = [threading.Thread(target=work, args=(offset,)) for offset in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == ([], 160, 0)
    assert jitfuse.counters()["plans"] == 4


@pytest.mark.gpu
def test_kernels_run_on_the_current_stream():
    scripted, x = assert_matches_eager(chain, make(1000)), make(1000)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        later = x + 1
        assert_same(scripted, chain, later, launches=1)


@pytest.mark.gpu
@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.falls_back
def test_inside_a_callers_cuda_graph(warm):
    scripted, x = fresh_script(chain), make(64)
    chain(x)
    if warm:
        scripted(x)
    graph = torch.cuda.CUDAGraph()
    with counting() as counted, torch.cuda.graph(graph):
        y = scripted(x)
    assert (counted["launches"], counted["fallbacks"]) == ((1, 0) if warm else (0, 1))
    x.copy_(make(64))
    graph.replay()
    torch.testing.assert_close(y, chain(x))


def test_importing_changes_nothing(tmp_path):
    source = "print(jitfuse.is_enabled(), torch._C._jit_texpr_fuser_enabled())"
    assert run_python(tmp_path, source).stdout == "False True\n"


def test_demo():
    result = subprocess.run([sys.executable, "-m", "jitfuse", "demo"], capture_output=True, text=True, check=True)
    assert "__global__" in result.stdout
    assert "equal to eager" in result.stdout
    assert ("no GPU" if EMULATE else "NNC") in result.stdout
