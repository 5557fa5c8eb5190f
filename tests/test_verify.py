"""JITFUSE_VERIFY: no false alarm, no trace, and a planted fault is named and reproduced."""

import copy
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

import cases  # noqa: F401  (it fills CASES)
import jitfuse
from case import CASES
from check import observe
from harness import DEVICE, counting, expression, fresh_script, make, messages, statements
from test_cases import NAMES


@pytest.fixture
def verifying(capfd):
    with jitfuse.configured(verify=True):
        yield
    assert messages(capfd.readouterr().err) == []  # no check was skipped


@pytest.mark.parametrize("name", NAMES)
def test_no_false_alarm_on_a_case(verifying, name):
    case = CASES[name]
    scripted = fresh_script(case.function)
    with counting() as counted:
        for arguments in case.calls(DEVICE):
            observe(scripted, arguments, case.grad)
    assert counted["launches"] > 0


PROGRAMS = {
    "partly filled": "y = torch.empty_like(x); y[:, :5] = x[:, :5].exp(); return y",
    "repeated indices": "return torch.zeros_like(x).scatter(1, (x.detach() > 0).long(), x.detach() * 2)",
    "random": "return torch.dropout(x.sin(), 0.5, True)",
    "drawn by ATen": "return x.sin()[torch.randperm(x.size(0))] * 2",
    "cut": "return x.sin()[x > 0].exp()",
    "cancelling": "return (x * 1e4).sum(1) - (x.flip(1) * 1e4).sum(1)",
    "threshold": "return torch.layer_norm(x, [300]).relu(), (x * 0.1 * 10 > x)",
    "matmul": "return (x @ x.t()).tanh() @ x",
    "written": "y = x * 2; y[::2] += 1; return y, y[1]",
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.cuts
def test_no_false_alarm(verifying, name, dtype):
    with counting() as counted:
        results = statements(PROGRAMS[name]).scripted(make(40, 300, dtype=dtype).requires_grad_())
        first = results[0] if isinstance(results, tuple) else results
        if first.requires_grad:
            first.sum().backward()
    assert counted["launches"] > 0
    assert counted["fallbacks"] == 0


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU())
        self.calls = 0

    def forward(self, x, total, log: list[torch.Tensor]):
        self.calls += 1
        y = self.layers(x)
        total += y.detach().sum(0)
        log.append(total * 2)
        return y, torch.rand_like(y)


def test_it_changes_no_result_input_or_generator():
    model, x = Stateful().to(DEVICE), make(16, 32)

    def outcome(verify):
        torch.manual_seed(1)
        scripted, total, log, hooked = fresh_script(copy.deepcopy(model)), torch.zeros_like(x[0]), [x], []
        leaf = x.clone().requires_grad_()
        leaf.register_hook(hooked.append)
        with jitfuse.configured(verify=verify):
            y, noise = scripted(leaf, total, log)
            y.square().sum().backward()
        gradients = [p.grad for p in scripted.parameters()]
        return [
            y,
            noise,
            total,
            total._version,
            hooked,
            gradients,
            scripted.state_dict(),
            scripted.calls,
            torch.rand(3, device=DEVICE),
        ]

    torch.testing.assert_close(outcome(True), outcome(False), rtol=0, atol=0)


def several(x, w):
    rows = (x * w).softmax(1) * 1.75
    columns = rows.tanh().sum(0) * 2.75
    return (columns.cos() * 3.75).flip(0) * rows


def step(x, w):
    fresh_script(several)(x, w).sum().backward()


@pytest.mark.parametrize(("constant", "in_backward"), [("1.75f", False), ("2.75f", False), ("3.75f", True)])
def test_a_planted_fault_is_named_and_reproduced(tmp_path, constant, in_backward):
    folder, arguments = tmp_path / 'it\'s "here"', [make(300, 200).requires_grad_(), make(200).requires_grad_()]
    with jitfuse.configured(dump_dir=folder):
        step(*arguments)
    sources = sorted(folder.glob("*.cu"))
    assert len(sources) >= 4
    wrong = next(
        path for path in sources if constant in path.read_text() and ("backward" in path.read_text()) == in_backward
    )
    wrong.write_text(wrong.read_text().replace(constant, "4.5f"))

    with jitfuse.configured(dump_dir=folder, use_edited=True, verify=True), pytest.raises(RuntimeError) as raised:
        step(*arguments)
    assert "test_verify.py" in str(raised.value)
    named, script = re.search(
        r"the kernel (\w+) does not compute.*run ([^\n]*reproduce\.py)", str(raised.value), re.S
    ).groups()
    again = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert again.returncode == 1
    assert f"the kernel {named} does not compute" in again.stderr
    assert "The difference is still there" in again.stderr
    assert named == wrong.stem


def test_one_wrong_element_is_found(tmp_path):
    x = make(100_000).index_fill(0, torch.tensor(777, device=DEVICE), 40.0)
    with jitfuse.configured(dump_dir=tmp_path):
        expression("x.clamp(max=32.5) * 2").scripted(x)
    (source,) = tmp_path.glob("*.cu")
    source.write_text(source.read_text().replace("32.5f", "32.6f"))
    with (
        jitfuse.configured(dump_dir=tmp_path, use_edited=True, verify=True),
        pytest.raises(RuntimeError, match="1 of 100000 elements differ; the worst is number 777"),
    ):
        expression("x.clamp(max=32.5) * 2").scripted(x)


@pytest.mark.gpu
def test_it_stands_aside_in_a_callers_graph(verifying):
    program, x, graph = expression("x.sin() * 2"), make(9), torch.cuda.CUDAGraph()
    program.scripted(x)
    with torch.cuda.graph(graph):
        y = program.scripted(x)
    graph.replay()
    torch.testing.assert_close(y, x.sin() * 2)
