"""explain, its command, verification and the pytest plugin, on compiled code."""

import copy
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

import jitfuse
from harness import DEVICE, logging_kernels, make
from jitfuse.testing import assert_matches_eager


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(6)

    def forward(self, x):
        return (self.norm(x) * 3.25).sin()


def compiled(program):
    return torch.compile(program, backend="jitfuse")


def test_explain_has_the_users_lines_and_names_and_leaves_no_mark(tmp_path):
    model, x = Model().to(DEVICE), make(4, 6)
    fused = compiled(model)
    loss = fused(x).sum()
    before = copy.deepcopy(model.state_dict())
    report = jitfuse.explain(fused, x, then=[(make(9, 6),)])
    assert re.search(r"test_tools.py:\d+: return \(self.norm\(x\) \* 3.25\).sin\(\) +\[.*batch_norm", str(report))
    assert {step.backward for step in report.steps} == {False, True}
    assert any("self.norm.weight to be" in guard for guard in report.plans[0].guards)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.norm.weight.grad is None
    loss.backward()
    report.write_html(tmp_path / "page.html")
    assert "def forward(self, x):" in (tmp_path / "page.html").read_text()


def test_explain_refuses_what_is_not_compiled():
    model = Model().to(DEVICE)
    with pytest.raises(TypeError, match="not Model"):
        jitfuse.explain(model, make(4, 6))
    with pytest.raises(RuntimeError, match="Model has run no graph"):
        jitfuse.explain(torch.compile(model, backend="eager"), make(4, 6))
    assert model.norm.num_batches_tracked == 0


def test_the_command_takes_an_exported_file(tmp_path):
    torch.export.save(torch.export.export(Model().eval(), (torch.ones(4, 6),)), tmp_path / "a model.pt2")

    def command(shape):
        words = [sys.executable, "-m", "jitfuse", "explain", tmp_path / "a model.pt2", shape, "--backward"]
        return subprocess.run(words, capture_output=True, text=True, check=False)

    done, failed = command("4x6"), command("5x6")
    assert done.returncode == 0 and "test_tools.py" in done.stdout and "backward of region 0" in done.stdout, (
        done.stderr
    )
    assert failed.returncode == 1 and "not exported for the inputs (5, 6)" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_kernels_are_logged_and_dumped(capfd):
    with logging_kernels(), jitfuse.configured(dump="segments"):
        compiled(Model().to(DEVICE).eval())(make(4, 6))
    log = capfd.readouterr().err
    assert re.search(r"\[DEBUG cuda_codegen.cpp:\d+\].*__global__", log)
    assert re.search(r"sin at .*test_tools.py:\d+", log)


def test_verification_names_a_planted_fault_and_reproduces_it(tmp_path):
    model, x = Model().to(DEVICE).eval(), make(40, 6)
    with jitfuse.configured(dump_dir=tmp_path, verify=True):
        compiled(model)(x).sum().backward()
    wrong = next(path for path in tmp_path.glob("*.cu") if "backward" not in path.name and "3.25f" in path.read_text())
    wrong.write_text(wrong.read_text().replace("3.25f", "4.5f"))
    options = {"dump_dir": tmp_path, "use_edited": True, "verify": True}
    with pytest.raises(RuntimeError, match=rf"(?s)the kernel {wrong.stem} does not compute.*test_tools.py") as raised:
        torch.compile(model, backend="jitfuse", options=options)(x)
    script = re.search(r"run ([^\n]*reproduce\.py)", str(raised.value))[1]
    again = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert again.returncode == 1 and "The difference is still there" in again.stderr, again.stderr


def test_the_assertion_takes_compiled_and_exported_models():
    model, x = Model().to(DEVICE), make(4, 6)
    for program in (compiled(model), jitfuse.compile(torch.export.export(model, (x,))), compiled(lambda x: x.mul_(2))):
        assert_matches_eager(program, x)
    assert model.norm.num_batches_tracked == 0
    with pytest.raises(AssertionError, match=r"(?s)launched 1 kernels, not 3.*test_tools.py"):
        assert_matches_eager(compiled(lambda x: x.sin()), x, kernels=3)


def test_the_plugin_explains_the_last_graph_of_a_failed_test(pytester):
    pytester.makepyfile(f"""
        import torch

        def test_it(jitfuse):
            torch.compile(lambda x: x.sin() * 2, backend="jitfuse")(torch.ones(3, device={DEVICE!r}))
            assert jitfuse.counters()["launches"] == 2
    """)
    result = pytester.runpytest_subprocess()
    result.stdout.fnmatch_lines(["E*assert 1 == 2", "*jitfuse.explain of the last call*", "fused_sin_mul_*"])
