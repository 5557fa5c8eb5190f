"""jitfuse.compile, of exported programs and of make_fx's graphs."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import jitfuse
from gradients import assert_same_gradients
from harness import DEVICE, assert_same, counting, make


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("shift", torch.ones(8), persistent=False)

    def forward(self, x, *, extra):
        self.calls += 1
        with torch.no_grad():
            scale = x.abs().mean()
        y = self.norm(F.gelu(self.linear(x / scale))) + self.shift + extra["bias"] * torch.tensor(2.0)
        return {"y": y.reshape(x.shape[0] * 2, 4), "rest": (y.sum(), None)}


def exported_block():
    model, shapes = Block().to(DEVICE), {"x": {0: Dim("rows", max=16)}, "extra": {"bias": None}}
    return export(copy.deepcopy(model), (make(4, 8),), {"extra": {"bias": make(8)}}, dynamic_shapes=shapes), model


@pytest.mark.parametrize("decomposed", [False, True])
def test_it_keeps_the_calling_convention_and_the_state(decomposed):
    program, model = exported_block()
    fused = jitfuse.compile(program.run_decompositions() if decomposed else program)
    for rows in (3, 9, 16):
        x, extra = make(rows, 8), {"bias": make(8)}
        with torch.no_grad():
            assert_close(fused(x, extra=extra), model(x, extra=extra))
    assert_close(fused.state_dict(), model.state_dict())
    assert jitfuse.counters()["plans"] == 1


def test_it_trains_and_can_be_copied_and_converted():
    program, model = exported_block()
    fused = copy.deepcopy(jitfuse.compile(program.run_decompositions())).double().train()
    before = copy.deepcopy(program.state_dict)
    x, extra = make(5, 8, dtype=torch.float64), {"bias": make(8, dtype=torch.float64)}
    for each in (fused, model.double()):
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            each(x, extra=extra)["y"].sin().sum().backward()
            optimizer.step()
    assert_close(fused.state_dict(), model.state_dict())
    assert_close(program.state_dict, before)
    assert jitfuse.counters()["launches"] > 0


@pytest.mark.parametrize("has_examples", [True, False])
@pytest.mark.parametrize(
    ("shape", "message"), [((17, 8), r"\(17, 8\).*16"), ((4, 9), r"\(4, 9\).*8"), ((4, 8, 1), "ranks")]
)
def test_inputs_outside_the_constraints_are_refused(shape, message, has_examples):
    program = exported_block()[0]
    program.example_inputs = program.example_inputs if has_examples else None
    fused = jitfuse.compile(program)
    with pytest.raises(ValueError, match=f"(?s)exported for.*{message}"):
        fused(make(*shape), extra={"bias": make(8)})
    assert fused.calls == 0


def test_a_mode_that_export_has_fixed_cannot_be_changed():
    fused = jitfuse.compile(export(nn.Dropout(), (make(4),)))
    with pytest.raises(NotImplementedError, match="mode in which it was exported"):
        fused.eval()


class Blocks(nn.Module):
    def forward(self, x, w):
        with torch.autocast(DEVICE, torch.bfloat16):
            y = (x @ w).relu()
        return torch.cond(x.shape[0] > 4, lambda y: y + 1, lambda y: y * 2, (y.float(),))


def test_autocast_and_cond_in_an_exported_program():
    w = make(8, 8)
    fused = jitfuse.compile(export(Blocks(), (make(6, 8), w), dynamic_shapes=({0: Dim.DYNAMIC}, None)))
    for rows in (3, 7):
        x = make(rows, 8)
        assert_close(fused(x, w), Blocks()(x, w), rtol=2e-2, atol=1e-1)
    assert jitfuse.counters()["launches"] > 0


def network():
    layers = [nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.ReLU(), nn.Conv2d(8, 4, 3, bias=False), nn.SiLU()]
    return nn.Sequential(*layers, nn.Flatten(2), nn.LayerNorm(16), nn.Linear(16, 5), nn.GELU()).to(DEVICE).double()


def test_the_inner_forms_of_a_decomposed_program_have_gradients_of_any_order():
    model, x = network(), make(2, 3, 8, 8, dtype=torch.float64)
    program = export(model, (x,), dynamic_shapes=({0: Dim.DYNAMIC},)).run_decompositions()
    assert_same_gradients(jitfuse.compile(program), model, make(3, 3, 8, 8, dtype=torch.float64))


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_a_training_step_from_make_fx_is_one_plan(mode):
    model = network()

    def step(weights, x, labels):
        loss = F.cross_entropy(torch.func.functional_call(model, weights, x).mean(1), labels)
        return loss, *torch.autograd.grad(loss, list(weights.values()))

    call = dict(model.named_parameters()), make(2, 3, 8, 8, dtype=torch.float64), torch.tensor([1, 4], device=DEVICE)
    graph = make_fx(step, tracing_mode=mode)(*call)
    assert "convolution_backward" in graph.code and "native_layer_norm" in graph.code
    want = step(*call)
    with torch.no_grad(), counting() as counted:
        assert_close(jitfuse.compile(graph)(*call), want)
    assert counted["plans"] == 1 and counted["launches"] > 0


def test_a_symbolically_traced_module_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).to(DEVICE)
    fused = jitfuse.compile(torch.fx.symbolic_trace(model))
    assert_same(fused, model, make(3, 4))
    assert all(fused.get_parameter(name) is weight for name, weight in model.named_parameters())


def test_a_plain_module_is_refused():
    with pytest.raises(TypeError, match="not Linear"):
        jitfuse.compile(nn.Linear(2, 2))
