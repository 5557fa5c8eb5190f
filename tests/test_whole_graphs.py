"""A graph is one region, and only what runs can end a plan."""

import copy
import io
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import jitfuse
from gradients import leaf
from harness import DEVICE, assert_same, counting, describe, excused, fresh_script, make, refused, statements


def assert_one_plan(function, *arguments):
    """Results, and the arguments afterwards, are as in eager."""
    theirs, ours = copy.deepcopy(arguments), copy.deepcopy(arguments)
    want = function(*theirs)
    with counting() as counted:
        got = fresh_script(function)(*ours)
    assert (counted["regions"], counted["plans"]) == (1, 1) and counted["launches"] > 0
    assert_close(got, want)
    assert describe(got, [])["layouts"] == describe(want, [])["layouts"]
    return got, want, ours, theirs


def test_a_branch_that_is_not_taken_is_neither_a_cut_nor_explained():
    def f(x, loud: bool):
        x = x.sin()
        if loud:
            print("loud")
            x = x.tan()
        return x.cos()

    assert_one_plan(f, make(9), False)
    report = jitfuse.explain(fresh_script(f), make(9), False)
    assert report.left_out == [] and [each.name for each in report.regions[0].operators] == ["aten::sin", "aten::cos"]


@pytest.mark.cuts
def test_an_effect_happens_once_and_in_its_place(capfd):
    program = statements("x.add_(1); print(x[0].item()); return x * 2")
    for _ in range(2):
        assert_close(program.scripted(torch.ones(3, device=DEVICE)), torch.full((3,), 4.0, device=DEVICE))
    assert capfd.readouterr().out.split() == ["2.", "2."]


@pytest.mark.cuts
def test_code_without_kernels_needs_no_plans():
    def f(x, words: list[str]):
        seen: list[str] = []
        for word in words:
            if word not in seen:
                seen.append(word)
        seen.sort()
        return x.sin() * len(seen)

    scripted = fresh_script(f)
    with counting() as counted:
        for count in range(1, 20):
            assert_same(scripted, f, make(5), [str(each % 7) for each in range(count)])
    assert counted["plans"] == 1


@pytest.mark.falls_back
def test_fusion_goes_on_after_a_sparse_tensor():
    def f(x, links):
        return torch.sparse.mm(links.t(), x).tanh() * 2

    x, links = make(4, 3), make(4, 4).relu().to_sparse()
    with counting() as counted:
        assert_close(fresh_script(f)(x, links), f(x, links))
    assert counted["launches"] == 1


def test_questions_about_modes_stay_inside():
    def f(x):
        y = x.sin()
        if torch.is_grad_enabled():
            y = y * 2
        if torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled():
            y = y + 1
        return y

    scripted, x = fresh_script(f), make(7)
    assert_same(scripted, f, x, launches=1)
    with torch.no_grad():
        assert_same(scripted, f, x, launches=1)
    before = torch._C._jit_set_autocast_mode(False)  # TorchScript's own pass crashes on these questions
    try:
        with torch.autocast(DEVICE):
            assert_same(scripted, f, x, launches=1)
    finally:
        torch._C._jit_set_autocast_mode(before)


def test_identity_is_known_inside_a_plan():
    def f(x, y):
        z = x.sin()
        return z, [z is z.contiguous(), z is x, x.contiguous() is y, z is not z.view(-1)]

    x = make(4)
    for y in (x, make(4), x):
        got = assert_same(torch.jit.script(f), f, x, y)
        assert got[1] == [True, False, x is y, True]


def partly_tracked(x, statistics):
    y = x.tanh()
    with torch.no_grad():
        top = y.view(-1).max()
        statistics.mul_(0.5).add_(y.mean(0))
        scale = (x * y).abs() + 1
    return y / scale - top, scale


def test_a_no_grad_block_stays_inside_and_passes_no_gradient():
    got, want, ours, theirs = assert_one_plan(partly_tracked, leaf(5, 3), make(3))
    assert_close(ours[1], theirs[1])
    assert_close(*(torch.autograd.grad(y[0].sum(), given[0]) for y, given in ((got, ours), (want, theirs))))
    assert torch.is_grad_enabled()


def test_views_and_writes_under_no_grad_have_eagers_history():
    def f(x):
        y = x.exp() * 2
        with torch.no_grad():
            row = x[0]
            y.add_(1)
        return y * row, row

    x = leaf(3, 4)
    got, want = fresh_script(f)(x), f(x)
    assert_close(got, want)
    assert [(t.requires_grad, t.grad_fn is None) for t in got] == [(t.requires_grad, t.grad_fn is None) for t in want]
    assert_close(*(torch.autograd.grad(each[0].sum(), x) for each in (got, want)))


def test_a_view_that_is_made_without_gradients_after_a_write_can_be_used_with_them():
    def inside(x):
        y = x.exp().add_(1)
        with torch.no_grad():
            row = y[0]
        return row

    def of_a_parameter(x):
        return x.add_(1)[0]

    assert (fresh_script(inside)(leaf(2, 3)) * 2).requires_grad
    with torch.no_grad():
        row = fresh_script(of_a_parameter)(leaf(2, 3))
    assert (row * 2).requires_grad


def test_a_view_that_autograd_refuses_may_still_lend_its_shape():
    x = leaf(4).exp()
    with torch.no_grad():
        view = x[::2].neg_()
    program = statements("return torch.ones_like(v) * w", "v, w")
    assert program.scripted(view, leaf(2)).requires_grad


@pytest.mark.parametrize("before", [False, True])
def test_grad_mode_that_a_script_sets_outlasts_it(before):
    def f(x, mode: bool):
        y = x.sin()
        torch.set_grad_enabled(mode)
        return y, x.cos()

    scripted = fresh_script(f)
    for _ in range(2):
        with torch.set_grad_enabled(before):
            results = scripted(leaf(4), not before)
            assert torch.is_grad_enabled() != before
        assert [each.requires_grad for each in results] == [before, not before]


@pytest.mark.cuts
@pytest.mark.parametrize("cut", [False, True])
def test_an_error_leaves_a_no_grad_block(cut):
    def f(x, y, cut: bool):
        with torch.no_grad():
            x = x.sin()
            if cut:
                x = x * x.sum().item()
            x = x + y
        return x

    scripted = fresh_script(f)
    scripted(make(3), make(3), cut)
    with refused():
        scripted(make(3), make(4), cut)
    assert torch.is_grad_enabled()


@torch.jit.script
class Tally:
    def __init__(self, log: list[int]):
        self.log = log
        self.total = torch.zeros(())

    def __enter__(self):
        self.log.append(1)
        return self

    def __exit__(self, kind: Any, value: Any, trace: Any):
        self.log.append(2)


def test_an_object_that_is_made_in_the_script_stays_inside():
    def f(x):
        log: list[int] = []
        with Tally(log) as tally:
            tally.total = x.sum()
            tally.total = tally.total * 2
        return tally, log

    x = make(6)
    with counting() as counted:
        tally, log = torch.jit.script(f)(x)
    assert (counted["plans"], log, tally.log) == (1, [1, 2], [1, 2])
    assert_close(tally.total, x.sum() * 2)


def rearranges(data: dict[str, Tensor], states: list[Tensor]):
    data["length"] = data["x"].norm(2, dim=1)
    data.update({"twice": data.pop("old") * 2})
    data.setdefault("x", data["twice"])
    states.insert(0, states.pop().exp())
    states[1] = states[1] - data["length"]
    states.append(torch.stack(states).sum(0))
    return [value.sum() for value in data.values()], list(data.keys()) == ["x", "length", "twice"], data, states


def test_the_callers_dict_and_list_change_inside_a_plan():
    assert_one_plan(rearranges, {"x": make(4, 3), "old": make(2)}, [make(4), make(4)])


class Remembers(nn.Module):
    cache: dict[str, Tensor]
    first: list[Tensor]
    second: list[Tensor]

    def __init__(self):
        super().__init__()
        self.cache, self.first, self.second = {}, [make(3)], [make(3)]

    @torch.jit.export
    def join(self):
        self.second = self.first

    def forward(self, x):
        last: Tensor | None = self.cache.get("last")
        self.cache["last"] = x.sin() if last is None else last + x
        self.first[0] = self.first[0] * 0.5 + x
        return self.cache["last"] + self.second[0]


def test_a_modules_containers_keep_their_identity():
    eager = Remembers()
    scripted = torch.jit.script(copy.deepcopy(eager))
    for call in range(6):
        if call == 3:
            eager.join(), scripted.join()
        assert_same(scripted, eager, make(3))


def test_a_guard_names_a_dicts_key():
    def f(data: dict[str, Tensor]):
        return data["positions"].sin()

    (plan,) = jitfuse.explain(fresh_script(f), {"positions": make(4)}).plans
    assert '2 <= data["positions"].size(0)' in plan.guards


def test_a_number_in_an_argument_is_read_before_the_plan():
    def f(x, batch):
        return torch.zeros(int(batch[-1]) + 1, device=x.device).index_add(0, batch, x.exp())

    scripted = fresh_script(f)
    with counting() as counted:
        for last in (2, 5, 3):
            assert_same(scripted, f, make(4), torch.tensor([0, 1, 1, last], device=DEVICE))
    assert counted["plans"] == 1


@pytest.mark.cuts
def test_a_number_that_the_plan_has_written_is_read_after_it():
    def f(x, counter):
        counter.add_(1)
        return x * int(counter)

    scripted, x, counter = fresh_script(f), make(4), torch.zeros((), dtype=torch.long, device=DEVICE)
    for times in (1, 2, 3):
        assert_close(scripted(x, counter), x * times)


@pytest.mark.cuts
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_cuts_reads_and_modes(reentrant):
    def f(x):
        with torch.no_grad():
            scale = x.abs().max().item()
        y = (x / scale).tanh()
        return y[y > 0].sin().sum() + torch.special.airy_ai(y.detach()).sum()

    x = leaf(20)
    checkpoint(fresh_script(f), x, use_reentrant=reentrant).backward()
    assert_close(x.grad, torch.autograd.grad(f(x), x)[0])


def test_a_traced_model_that_is_loaded_onto_the_device_is_one_plan():
    def f(x):
        return x.tanh().reshape(x.size(0) * 2, x.size(1) // 2).sum(1) + torch.arange(x.size(0) * 2, device=x.device)

    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(f, make(2, 8), check_trace=False), saved)
    loaded = torch.jit.load(io.BytesIO(saved.getvalue()), map_location=DEVICE)
    with counting() as counted:
        for shape in [(3, 8), (5, 12)]:
            assert_same(loaded, f, make(*shape))
    assert counted["plans"] == 1


class Folding(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("parts", torch.tensor(1))

    def forward(self, x):
        rows = self.parts * x.size(0)
        return x.tanh().reshape(int(rows * 2), -1).sum(1)


def test_a_size_on_the_device_is_assumed_until_it_changes():
    model = Folding().to(DEVICE)
    scripted = torch.jit.script(model)
    with counting() as counted:
        assert_same(scripted, model, make(3, 8))
    assert (counted["plans"], counted["cuts"]) == (1, 0)
    model.parts.data.fill_(2)
    with excused():
        assert_same(scripted, model, make(3, 8))


def test_a_traced_models_size_arithmetic_runs_nothing_in_aten():
    def f(x, past):
        length = x.shape[1] * 2
        length += past.shape[1] - 1
        rows = torch.maximum(torch._shape_as_tensor(x)[0], torch._shape_as_tensor(past)[0])
        return x[:rows, x.shape[1] // 2 :].sin() + torch.arange(length % 5 + 2, device=x.device).sum()

    traced = torch.jit.trace(f, (make(2, 8), make(2, 3)), check_trace=False)
    assert_same(traced, f, make(2, 8), make(2, 3))
    arguments = make(2, 6), make(2, 5)
    with torch.autograd.profiler.profile() as profile:
        got = traced(*arguments)
    assert_close(got, f(*arguments))
    assert not [each.name for each in profile.function_events if each.name.startswith("aten::")]


def test_a_wait_stays_outside_with_the_block_around_it():
    def f(x):
        log: list[int] = []
        with Tally(log):
            y = torch.jit.wait(torch.jit.fork(torch.sin, x * 2)).cos()
        return y * x, log

    x = make(5)
    assert_close(torch.jit.script(f)(x), f(x))
    assert jitfuse.counters()["launches"] > 0
