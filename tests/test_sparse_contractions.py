"""Contractions with a model's coefficients, most of which are 0."""

import copy

import pytest
import torch
from torch import Tensor

import jitfuse
from gradients import assert_same_gradients
from harness import DEVICE, assert_same, counting, dumped, excused, fresh_script, make, name_of


def sparse(*shape, count, dtype=torch.float32):
    flat = torch.zeros(shape, dtype=dtype, device=DEVICE).flatten()
    flat[torch.randperm(len(flat))[:count]] = make(count, dtype=dtype) / 4
    return flat.view(shape)


def features(*shape, dtype=torch.float32):
    return make(*shape, dtype=dtype) / 4


class Coupling(torch.nn.Module):
    def __init__(self, dtype=torch.float32, equation="ijk,nci,ncj->nck"):
        super().__init__()
        self.equation = equation
        self.register_buffer("table", sparse(20, 24, 40, count=60, dtype=dtype))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.einsum(self.equation, [self.table, a, b])


def operands(rows=32, dtype=torch.float32):
    return features(rows, 32, 20, dtype=dtype), features(rows, 32, 24, dtype=dtype)


@pytest.fixture(autouse=True)
def einsum_from_left_to_right():
    """As in a script. Another order would give eager's result another layout."""
    with torch.backends.opt_einsum.flags(enabled=False):
        yield


@pytest.fixture
def relies(capfd):
    """Says whether the last plan that was made has coefficients built in."""
    with jitfuse.configured(dump="guards"):
        yield lambda: "sparse coefficients" in [each for each in dumped(capfd, "guards") if "grad mode" in each][-1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_only_the_nonzeros_are_multiplied(relies, dtype):
    model = Coupling(dtype)
    scripted = fresh_script(model)
    with counting() as counted:
        for rows in (32, 45):
            assert_same(scripted, model, *operands(rows, dtype), launches=1)
    assert relies() and (counted["plans"], counted["library_steps"]) == (1, 0)


@pytest.mark.parametrize(
    "equation", ["ijk,nci,ncj->knc", "ijk,nci,ncj->nc", "ijk,nci,ncj->ncjk", "ijk,nci,ndj->nk", "ijk,nci,mcj->nmk"]
)
def test_an_equation_and_its_gradients(relies, equation):
    model = Coupling(torch.float64, equation)
    model.table.copy_(sparse(20, 24, 40, count=12, dtype=torch.float64))
    rows = 128 if equation.endswith("->nk") else 32
    assert_same_gradients(fresh_script(model), model, *operands(rows, torch.float64))
    assert relies()


class Polynomial(torch.nn.Module):
    """Of degree three in `x`, by Horner's rule, with weights that depend on the kind of each row."""

    def __init__(self, kinds):
        super().__init__()
        self.register_buffer("third", sparse(3, 6, 6, 6, 128, count=70, dtype=torch.float64))
        self.register_buffer("second", sparse(3, 6, 6, 4, count=20, dtype=torch.float64).transpose(1, 2))
        self.kinds = kinds

    def forward(self, x: Tensor, kinds: Tensor, w3: Tensor, w2: Tensor, first: Tensor):
        table = torch.tensordot(w3, self.third, ([1], [4]))
        out = torch.einsum("acbd,cbfged->abfge", [torch.einsum("ac,abd->acbd", [kinds, x]), table])
        lower = torch.tensordot(torch.tensordot(w2, self.second, ([1], [3])), kinds, ([0], [1]))
        middle = torch.einsum("abc,abdec->abde", [x, lower.permute(4, 0, 1, 2, 3) + out])
        return torch.einsum("abc,abdc->abd", [x, middle + first]), middle

    def arguments(self):
        shapes = [(16, 128, 6), (16, self.kinds), (self.kinds, 128, 128), (self.kinds, 4, 128), (16, 128, 3, 6)]
        return [features(*shape, dtype=torch.float64) for shape in shapes]


class Last(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, kinds: Tensor, w3: Tensor, w2: Tensor, first: Tensor):
        return self.inner(x, kinds, w3, w2, first)[0]


@pytest.mark.parametrize("kinds", [2, 20])
def test_a_chain_is_taken_in_another_order(relies, kinds):
    model = Last(Polynomial(kinds))
    scripted, arguments = fresh_script(model), model.inner.arguments()
    with counting() as counted:
        assert_same(scripted, model, *arguments)
    assert relies() and counted["library_steps"] == 0 and counted["launches"] <= 3
    assert_same_gradients(scripted, model, *arguments)


def test_a_link_of_the_chain_that_the_user_sees_gets_its_gradient():
    model = Polynomial(2)
    arguments = [each.requires_grad_() for each in model.arguments()]
    found = []
    for each in (fresh_script(model), model):
        last, middle = each(*arguments)
        found.append(torch.autograd.grad(last.square().sum(), [middle, *arguments]))
    torch.testing.assert_close(*found)


class Detached(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", sparse(128, 4, 32, count=30, dtype=torch.float64))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        half = torch.tensordot(a, self.table, ([2], [0]))
        return torch.einsum("ncjk,ncj->nck", [half.detach(), b]) + torch.einsum("ncjk,ncj->nck", [half, b.square()])


def test_a_detached_link_passes_no_gradient(relies):
    model = Detached()
    assert_same_gradients(
        fresh_script(model), model, *(features(32, 32, k, dtype=torch.float64) for k in (128, 4)), order=1
    )
    assert relies()


class Scaled(Coupling):
    def forward(self, a: Tensor, b: Tensor, scale: float) -> Tensor:
        return torch.einsum(self.equation, [self.table * scale, a, b])


def test_coefficients_may_be_scaled_first(relies):
    model = Scaled()
    scripted = fresh_script(model)
    for scale in (0.5, -3.0):
        assert_same(scripted, model, *operands(), scale, launches=1)
    assert relies()


WRITES = {
    "data": lambda model: model.table.data.add_(sparse(20, 24, 40, count=9)),
    "scale": lambda model: model.table.data.mul_(2),
    "in_place": lambda model: model.table[3, 4, 5].fill_(1.5),
    "assigned": lambda model: setattr(model, "table", sparse(20, 24, 40, count=50)),
    "dense": lambda model: model.table.data.copy_(features(20, 24, 40) / 8),
    "nan": lambda model: model.table.data[0, 0, :1].fill_(float("nan")),
}


@pytest.mark.parametrize("front_end", ["script", "compile"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_the_coefficients_is_seen(relies, write, front_end):
    torch._dynamo.reset()
    model = Coupling()
    owner = fresh_script(model) if front_end == "script" else copy.deepcopy(model)
    fused = owner if front_end == "script" else torch.compile(owner, backend="jitfuse")
    assert_same(fused, model, *operands())
    assert relies()
    WRITES[write](owner)
    model.table = owner.table.clone()
    assert_same(fused, model, *operands())


def test_coefficients_that_keep_changing_become_data(relies):
    model = Coupling()
    scripted = fresh_script(model)
    with counting() as counted:
        for _ in range(6):
            assert_same(scripted, model, *operands())
            scripted.table.data.mul_(0.5)
            model.table.mul_(0.5)
    assert counted["plans"] == 3 and not relies()


class Accumulating(Coupling):
    def forward(self, a: Tensor, b: Tensor, total: Tensor) -> Tensor:
        return total.add_(torch.einsum(self.equation, [self.table, a, b]))


def test_a_plan_with_old_coefficients_writes_to_no_argument(relies):
    model = Accumulating()
    scripted, (a, b) = fresh_script(model), operands()
    ours, theirs = torch.zeros(2, 32, 32, 40, device=DEVICE)
    for _ in range(2):
        torch.testing.assert_close(scripted(a, b, ours), model(a, b, theirs))
        assert relies()
        scripted.table.data.neg_().mul_(3)
        model.table.neg_().mul_(3)


def test_what_is_no_sparse_state_is_data(relies):
    def couple(table: Tensor, a: Tensor, b: Tensor):
        return torch.einsum("ijk,nci,ncj->nck", [table, a, b])

    model = Coupling()
    assert_same(fresh_script(couple), couple, model.table, *operands())
    assert not relies()
    with jitfuse.configured(dense=True):
        assert_same(fresh_script(model), model, *operands())
    assert not relies()
    model.table = torch.nn.Parameter(model.table)
    scripted = fresh_script(model)
    a, b = operands()
    gradients = [torch.autograd.grad(each(a, b).sum(), each.table) for each in (scripted, model)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert not relies()


@pytest.mark.gpu
def test_a_recorded_graph_sees_a_write_to_the_coefficients():
    model = Coupling()
    scripted, arguments, graph = fresh_script(model), operands(), torch.cuda.CUDAGraph()
    assert_same(scripted, model, *arguments)
    model(*arguments)
    with excused(), torch.cuda.graph(graph):
        result = scripted(*arguments)
    scripted.table.data.add_(0.125)
    model.table.add_(0.125)
    graph.replay()
    torch.testing.assert_close(result, model(*arguments))
