"""jitfuse.explain, its page and its command."""

import html.parser
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import jitfuse
from harness import DEVICE, expression, fresh_script, make, statements


def mixed(x, scale: float = 2.0):
    y = functional.gelu(x * scale)
    ranked = torch.unique_consecutive(y)
    kept = ranked[ranked > 0]
    return kept.exp().sum() < 3.0


FIRST = mixed.__code__.co_firstlineno


@pytest.mark.parametrize("prepare", [torch.jit.script, fresh_script], ids=["scripted", "loaded"])
@pytest.mark.cuts
def test_kernels_lines_and_reasons(prepare):
    report = jitfuse.explain(prepare(mixed), make(30, 40), 2.0)
    assert len(report.regions) == 1
    (first,) = report.kernels_with("gelu")
    assert (first.operators, first.bytes, first.backward) == (["mul", "gelu"], 2 * 30 * 40 * 4, False)
    assert [(line.file, line.number, line.text) for line in first.lines] == [
        (__file__, FIRST + 1, "y = functional.gelu(x * scale)")
    ]
    assert first.schedule.startswith("pointwise")
    assert report.kernels_at(FIRST + 1) == [first]
    assert [(each.name, each.line.number - FIRST, each.reason) for each in report.left_out] == [
        ("aten::unique_consecutive", 2, "it waits for the device, or its sizes depend on data"),
        ("aten::index.Tensor", 3, "the host reads one number from the device, and the next plan goes on with it"),
    ]
    assert all(
        text in str(report) for text in (first.label, "unique_consecutive: it waits", f"test_explain.py:{FIRST + 1}")
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("return x.sin() * x.sum().item()", "it reads a tensor's value on the host"),
        ("print(x.dim()); return x.sin()", "it has a side effect"),
        (
            "return torch.linalg.cholesky(x.cos() @ x.cos().t() + 9 * torch.eye(20, device=x.device)).t()",
            "it is a view, and nothing beside it needs a kernel",
        ),
        ("z = torch.complex(x, x); return z @ z", "it is a long matmul"),
    ],
)
@pytest.mark.cuts
def test_reasons(text, reason):
    report = jitfuse.explain(statements(text).scripted, make(20, 20))
    assert any(each.reason.startswith(reason) for each in report.left_out)


def test_a_number_on_the_left_has_the_users_line():
    (kernel,) = jitfuse.explain(statements("y = 1.0 / x.sin(); return 2.0 * y.cos()").scripted, make(3)).kernels
    assert {line.number for line in kernel.lines} == {2, 3}


@pytest.mark.falls_back
def test_a_fallback_has_its_reason():
    with jitfuse.enabled(emulate=False):
        (left_out,) = jitfuse.explain(expression("x.sin() + 1").scripted, torch.ones(3)).left_out
    assert str(left_out) == "the region: its tensors are not on a GPU"


@pytest.mark.parametrize(
    ("second", "kind", "reason"),
    [
        (lambda: make(64, 512, dtype=torch.float64), "plan", "plan 1 needs x to be a Float tensor of rank 2"),
        (lambda: make(1, 512), "plan", "but x.size(0) is 1"),
        (lambda: make(64, 5000), "kernel", "but x.size(1) is 5000"),
    ],
)
def test_the_guard_behind_a_new_plan(second, kind, reason):
    report = jitfuse.explain(expression("x.softmax(1)").scripted, make(64, 512), then=[(make(65, 512),), (second(),)])
    assert [(plan.call, plan.kind) for plan in report.plans] == [(0, "plan"), (2, kind)]
    assert reason in report.plans[1].reason
    assert reason in str(report)


def network():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(288, 5)]
    return torch.jit.script(nn.Sequential(*layers).to(DEVICE))


def test_a_module_in_training_is_left_as_it_was():
    model, x = network(), make(4, 3, 8, 8)
    before, state = {name: t.clone() for name, t in model.state_dict().items()}, torch.get_rng_state()
    report = jitfuse.explain(model, x)
    assert [(step.name, step.backward) for step in report.library_steps] == [("convolution_backward", True)]
    assert report.kernels_with("relu_backward")[0].backward
    assert report.left_out == []
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(p.grad is None for p in model.parameters())


def test_it_works_on_what_has_run_unfused_and_writes_no_argument():
    jitfuse.disable()
    program, x = statements("return x.mul_(2)"), make(5)
    program.scripted(x)
    before = x.clone()
    assert len(jitfuse.explain(program.scripted, x).kernels) == 1
    assert torch.equal(x, before)
    assert not jitfuse.is_enabled()


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="not function"):
        jitfuse.explain(mixed, make(3))
    with pytest.raises(TypeError, match="needs a value for x"):
        jitfuse.explain(torch.jit.script(mixed))


@pytest.mark.gpu
def test_measuring():
    (kernel,) = jitfuse.explain(expression("x * 2").scripted, make(1 << 20), measure=True).kernels
    assert kernel.gigabytes_per_second == pytest.approx(kernel.bytes / kernel.microseconds / 1e3)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_the_page_needs_nothing_else_and_keeps_text_as_text(tmp_path):
    report = jitfuse.explain(statements("y = x.sin()  # <img src=a> $name; return y.sort()[0] * 2").scripted, make(5))
    report.write_html(tmp_path / "page.html")
    tags = Page((tmp_path / "page.html").read_text()).tags
    assert not any("src" in attributes or "href" in attributes for _, attributes in tags)
    assert [each["data-cards"] for _, each in tags if each.get("class", "").startswith("line")] == ["", "0", "1 2"]


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "jitfuse", "explain", *arguments], capture_output=True, text=True, check=False
    )


def test_the_command(tmp_path):
    torch.jit.script(mixed).save(str(tmp_path / "a model.pt"))
    done = command(tmp_path / "a model.pt", "30x40:float16", "=0.5", "--html", tmp_path / "page.html")
    assert done.returncode == 0, done.stderr
    assert "fused_mul_gelu" in done.stdout
    assert "fused_mul_gelu" in (tmp_path / "page.html").read_text()
    for arguments, message in [([], "needs a value for x"), (["3x4:float17"], "'float17' is no dtype")]:
        failed = command(tmp_path / "a model.pt", *arguments)
        assert failed.returncode != 0
        assert message in failed.stderr
        assert "Traceback" not in failed.stderr


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("return x.sum(2).sum()", "they reduce different axes or shapes"),
        ("return x * x.sum(1, keepdim=True).roll(1, 0)", "one needs other rows of the other"),
        ("y = x.lgamma().digamma(); return y[..., None] * y[..., None, :]", "they have different numbers of elements"),
        ("return torch.conv1d(x, x[:, :15], groups=2).tanh()", "one is a library step"),
    ],
)
def test_why_a_kernel_stayed_apart(text, reason):
    report = jitfuse.explain(statements(text).scripted, make(8, 30, 300))
    assert [step.apart for step in report.steps] == ["", reason]
    assert f"apart from the step before: {reason}" in str(report)
