"""What real code brings to torch.compile."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import jitfuse
from gradients import assert_same_gradients
from harness import DEVICE, assert_same, assert_same_effects, counting, expression, make, run_python, statements


def fused(program, **keywords):
    return torch.compile(program, backend="jitfuse", fullgraph=True, **keywords)


def leaf(*shape):
    return make(*shape).requires_grad_()


def graphs():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


SPELLINGS = [
    "(2 - x) / 3 + 1 / (x * x + 1) + 2**x + x**2 - x % 1.5 + x // 2",
    "torch.mul(2, x) + torch.add(1, x) + x.add(y, alpha=3) + torch.div(x, 3, rounding_mode='floor')",
    "x[1:, None, ::2].sin() + x[..., 0].sum() + y[-1, 1] + x[...].mean()",
    "x[[0, 2]] + x[:, [1, 0, 1]].sum() + y[torch.arange(2, device=x.device)]",
    "x.T.contiguous().view(-1).cos() + y.mT.flatten()",
    "torch.concat([x, y], -1).clip(-1, 1).swapaxes(0, 1).absolute().multiply(2)",
    "x.half().float() + y.to(torch.float64).type_as(x) + (x > 0).int() + x.to(x.device)",
    "x * torch.tensor([1.0, 2, 3, 4, 5, 6], device=x.device) + torch.tensor(2.5) + x.new_tensor(3)",
    "x.view(x.size(0) * 2, -1).sum(0) / math.sqrt(x.shape[-1]) + x.numel() // 4",
    "x.view(x.size()[:-1] + (2, 3)).sin().flatten(1) + y.new_ones(torch.Size([y.size(0), 1]))",
    "F.layer_norm(x, x.shape[-1:]) + F.normalize(y) + F.softmax(x, 1) + F.pad(y, (1, -1))",
    "torch.einsum('ij,kj->ik', x, y) + x @ y.T + torch.tensordot(x, y, ([1], [1]))",
    "x.max(1).values + x.min(dim=1)[1] + sum(x.split(2, 1)).sum(1) + y.unbind(1)[2]",
    "torch.where(x > y, x, 0.5) + x.masked_fill(y < 0, -1) + torch.full_like(x, 2) + x.new_ones(x.shape)",
    "x.expand(torch.broadcast_shapes(x.shape, y[:1].shape, (3, 1, 1))) * y",
    "F.interpolate(x[None, None], scale_factor=2.0, mode='bilinear') + F.mse_loss(x, y)",
]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("text", SPELLINGS)
def test_pythons_spellings_are_one_plan(text, dynamic):
    program = eval(f"lambda x, y: {text}", {"torch": torch, "F": F, "math": math})
    with counting() as counted:
        assert_same(fused(program, dynamic=dynamic), program, make(4, 6), make(4, 6))
    assert counted["plans"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "x += 1; x[0] = 2; x[1:, ::2] = y[1:, 1::2]; return x * y",
        "head = x[:2]; x %= 3.0; x.mul_(y).clamp_(min=-1); return head, head + 1",
        "x[x > 0] = 0.5; torch.add(x, 1, out=y); return y",
        "x.copy_(y.flip(0)); y.zero_(); return x.t()",
    ],
)
def test_writes_and_aliases_are_eagers(text):
    program = statements(text, "x, y").eager
    assert_same_effects(fused(program), program, make(4, 6), make(4, 6))


def test_gradients_flow_through_writes_to_a_factorys_tensor():
    def f(x):
        total, rest = torch.zeros(4, device=x.device), torch.ones_like(x)
        rest[1:] = x[:-1]
        return total.add_(x.sum(1)).sin(), rest * x

    assert_same_gradients(fused(f), f, make(4, 6))


def test_a_model_trains_with_its_buffers_and_second_derivatives():
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.SiLU(), nn.Linear(8, 2)).to(DEVICE).double()
    twin, x = copy.deepcopy(model), make(6, 5, dtype=torch.float64)
    assert_same_gradients(fused(model), twin, x)
    assert_close(model.state_dict(), twin.state_dict())
    assert model[1].num_batches_tracked > 0


def test_new_sizes_and_numbers_make_no_new_graph_or_plan():
    def f(x, scale: float, shift: int):
        rows = x.shape[0]
        return (x[: rows - 1] * scale).reshape(2 * (rows - 1), -1).softmax(1) / rows**0.5 + shift

    compiled = fused(f)
    for number, rows in enumerate((5, 7, 9, 12, 31, 8)):
        if number == 3:
            before = graphs(), jitfuse.counters()["plans"]
        assert_same(compiled, f, make(rows, 6), 0.3 * rows, rows + 100)
    assert (graphs(), jitfuse.counters()["plans"]) == before


def test_dynamo_gets_no_more_guards_than_from_its_eager_backend():
    layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0.0).to(DEVICE)

    def f(x):
        return layer(x)[1:, :, ::2].swapaxes(0, 1).flatten(1).clip(0)

    def counting_guards(module, examples):
        guards = torch._guards.detect_fake_mode().shape_env.guards
        found.append(len(guards))
        compiled = torch._dynamo.lookup_backend("jitfuse")(module, examples)
        found.append(len(guards))
        return compiled

    found, x = [], make(5, 3, 16)
    assert_close(torch.compile(f, backend=counting_guards, dynamic=True, fullgraph=True)(x), f(x))
    assert found[0] == found[1] > 0
    assert jitfuse.counters()["launches"] > 0


def test_a_no_grad_block_stays_in_the_plan():
    def f(x, average):
        with torch.no_grad():
            scale = x.abs().max()
            average.lerp_(x, 0.1)
        return (x / scale).sin()

    x, averages = leaf(7), [torch.zeros(7, device=DEVICE) for _ in range(2)]
    with counting() as counted:
        got = fused(f)(x, averages[0])
    assert counted["plans"] == 1
    assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(f(x, averages[1]).sum(), x))
    assert_close(*averages)


def test_autocast_inside_and_around():
    def f(x, w):
        with torch.autocast(DEVICE, torch.bfloat16):
            y = F.linear(x.sin(), w).relu()
        return y, y.float() @ w

    x, w = make(4, 8), make(8, 8)
    assert_close(fused(f)(x, w), f(x, w), rtol=2e-2, atol=1e-1)
    with torch.autocast(DEVICE, torch.float16):
        assert_close(fused(f)(x, w), f(x, w), rtol=2e-2, atol=1e-1)
    assert jitfuse.counters()["launches"] > 0


@pytest.mark.falls_back
@pytest.mark.cuts
def test_an_error_has_its_type_and_line_and_ends_the_blocks_around_it():
    def f(x):
        with torch.no_grad(), torch.autocast(DEVICE):
            return torch.linalg.cholesky(x.sin())

    with pytest.raises(torch.linalg.LinAlgError, match=r"(?s)not positive-definite.*test_dynamo.py:\d+: return torch"):
        fused(f)(-torch.ones(3, 3, device=DEVICE))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled(DEVICE)


@pytest.mark.cuts
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_saves_only_its_input_and_keeps_its_mask(reentrant):
    def f(x):
        return checkpoint(lambda x: F.dropout(x.sin().exp(), 0.5).square(), x * 2, use_reentrant=reentrant) + 1

    x, saved = leaf(64), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        y = fused(f)(x)
    y.sum().backward()
    assert sum(saved) == 64
    assert_close(x.grad, (y - 1) * 4 * (2 * x).cos())
    assert jitfuse.counters()["launches"] >= 4


@pytest.mark.cuts  # the host reads the condition
def test_cond_and_while_loop():
    def f(x, limit):
        x = torch.cond(x.sum() > 0, lambda x: x.sin() + 2, lambda x: x.cos() + 3, (x,))
        count = torch.zeros((), device=x.device)
        return torch.while_loop(lambda n, x: x.sum() < limit, lambda n, x: (n + 1, x * 1.5 + 1), (count, x))

    compiled = fused(f)
    for x, limit in [(make(5).abs(), 100), (-make(5).abs(), 900), (make(5), 0)]:
        limit = torch.tensor(limit, device=DEVICE)
        got = compiled(x, limit)
        count, y = 0, x.sin() + 2 if x.sum() > 0 else x.cos() + 3
        while y.sum() < limit:
            count, y = count + 1, y * 1.5 + 1
        assert_close(got, (y.new_tensor(count), y))
    assert jitfuse.counters()["launches"] > 6


def test_cond_on_a_size_is_a_guard_and_has_gradients():
    def f(x):
        return torch.cond(x.shape[0] > 4, lambda x: x.sin(), lambda x: x.cos(), (x,)) * x

    compiled = fused(f, dynamic=True)
    for size, function in [(3, torch.cos), (6, torch.sin)]:
        assert_same_gradients(compiled, lambda x, function=function: function(x) * x, make(size))


@torch._dynamo.config.patch(trace_autograd_ops=True)
def test_forces_inside_the_graph_are_one_plan_and_can_be_trained():
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).to(DEVICE)

    def forces(x):
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().sum()

    x = leaf(6, 3)
    with counting() as counted:
        loss = fused(forces)(x)
    assert counted["plans"] == 1
    assert_close(*(torch.autograd.grad(each, model[0].weight) for each in (loss, forces(x))))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
@pytest.mark.cuts  # `item` reads what the plan has computed
def test_sizes_and_numbers_that_depend_on_data():
    def f(x):
        chosen = x[x > 0]
        count = (x > 1).sum().item()
        torch._check(count >= 0)
        return chosen.exp() / chosen.shape[0], x.new_ones(count + 1) * x.max().item()

    compiled = fused(f)
    for _ in range(3):
        assert_same(compiled, f, make(20))


@torch.compiler.allow_in_graph
def noted(x, notes=[]):  # noqa: B006
    notes.append(type(x))
    return {"twice": x * 2}["twice"], x.shape[0]


@pytest.mark.cuts
def test_what_cannot_be_planned_runs_in_python_between_kernels():
    def f(x):
        y, rows = noted(x.sin())
        z = torch.vmap(lambda row: row.cumsum(0) * x[0])(y + rows)
        z.unsqueeze_(0)
        return (z[..., 0] + x.to_sparse().to_dense()[:, 0]).cos()

    compiled, x = torch.compile(f, backend="jitfuse"), make(3, 4)
    compiled(x)
    (notes,) = noted.__defaults__
    notes.clear()
    with counting() as counted:
        got = compiled(x)
    assert notes == [torch.Tensor]
    assert counted["launches"] >= 2
    assert_close(got, f(x))


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RMSprop])
def test_an_optimizers_step(kind):
    models = [nn.Linear(4, 3).to(DEVICE)]
    models.append(copy.deepcopy(models[0]))
    ours, theirs = (kind(model.parameters(), foreach=True) for model in models)
    step = torch.compile(ours.step, backend="jitfuse")
    for _ in range(3):
        for first, second in zip(*(model.parameters() for model in models), strict=True):
            first.grad = second.grad = torch.randn_like(first)
        with counting() as counted:
            step()
        theirs.step()
    assert_close(*(model.state_dict() for model in models))
    assert 0 < counted["launches"] <= 4


def test_options_are_for_one_model(capfd):
    x = make(9)
    fused(expression("x.sin() * 3").eager, options={"dump": "cuda_kernel"})(x)
    assert "fused_sin_mul" in capfd.readouterr().err
    fused(expression("x.cos() * 3").eager, mode="max-autotune")(x)
    assert capfd.readouterr().err == ""
    assert jitfuse.counters()["launches"] == 2


@pytest.mark.cuts
def test_an_operator_is_excluded_for_one_model():
    program = expression("x.sin().tanh() * 3").eager
    assert_same(fused(program, options={"exclude": "tanh"}), program, make(9), launches=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_autotune": True}, "no setting 'max_autotune'"),
        ({"report": True}, '"report" is no setting that one model can choose'),
        ({"max_blocks": "many"}, "many"),
        ({"exclude": "tahn"}, "no operator's name: tahn"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        fused(expression("x + 1").eager, options=options)(make(3))


def test_a_failure_to_translate_costs_one_warning(monkeypatch):
    monkeypatch.setattr("jitfuse._fx.translate.line_of", lambda node: 1 / 0)
    program, x = expression("x.sin() * 2").eager, make(5)
    with pytest.warns(UserWarning, match="cannot be translated: ZeroDivisionError"):
        assert_close(fused(program, options={"strict": False})(x), program(x))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="JITFUSE_STRICT"):
        fused(program)(x)


def test_inference_mode_and_threads():
    model, inputs = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6)).to(DEVICE), list(make(8, 4, 6))
    # Threads under `fullgraph` can leave the whole process's Dynamo skipping the frames after a break.
    compiled = torch.compile(model, backend="jitfuse")

    @torch.inference_mode()
    def serve(x):
        return compiled(x.clone())

    serve(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(serve, inputs)), [model(x) for x in inputs])
    assert jitfuse.counters()["plans"] == 1


def test_it_needs_no_import_and_leaves_torchscript_alone(tmp_path):
    source = """
    x = torch.randn(5, device=device)
    torch.testing.assert_close(torch.compile(lambda x: x.sin() * 2, backend="jitfuse")(x), x.sin() * 2)
    torch.jit.CompilationUnit("def f(x): return x.cos() * 2\\n").f(x)
    print(jitfuse.is_enabled(), jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"])
    """
    assert run_python(tmp_path, source).stdout.split() == ["False", "1", "0"]
    assert run_python(tmp_path, source, JITFUSE_DISABLE="1").stdout.split() == ["False", "0", "1"]


@pytest.mark.falls_back
def test_without_the_emulator_cpu_tensors_run_in_aten():
    program = expression("x.sin() * 2").eager
    with jitfuse.enabled(emulate=False):
        assert_same(fused(program), program, torch.randn(5), launches=0, fallbacks=1)
