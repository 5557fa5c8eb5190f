"""In-place operators, `out=` forms and assignments: values, aliasing and version counters."""

import copy

import pytest
import torch

import jitfuse
from harness import (
    DEVICE,
    Program,
    assert_effects_match_eager,
    assert_same_effects,
    assert_values_equal,
    counting,
    fresh_script,
    make,
    statements,
    versions,
)


def pairs():
    """Of equal shapes, in several layouts."""
    return [
        (make(6, 8), make(6, 8)),
        (make(8, 12).t(), make(12, 8)),
        (make(9, 20)[1:8, 2:18:2], make(7, 8)),
    ]


# What it does, and its launches.
WRITES = [
    ("x.add_(y).mul_(2).relu_(); return x", 1),
    ("x += y; x *= y; x -= 1; return x + 1", 1),
    ("z = x * 2; z.sub_(y, alpha=3); z.clamp_(-1, 1); return z", 1),
    ("before = x * 2; x.copy_(y); return before, x + before", 1),
    ("old = x.clone(); x.copy_(y); y.copy_(old); return old", 1),
    ("x.zero_(); y.fill_(3); return x[0], y.t()", 1),
    ("x[1] = y[0]; x[:, 2] = 7.0; x[2:4, 1:3].add_(1); return x.sum(0)", None),
    ("x[0] = 1; x[-1] = 2; return x[1:-1] * 2", 1),
    ("x[::2].mul_(3); x[::2].add_(y[::2]); return x[1::2] + 1", None),
    ("x[:, 0::2] = y[:, 1::2]; x[:, 1::2] = y[:, 0::2]; return x * 1.5", None),
    ("x[:, 0] = x[:, 1]; x[:, 2].add_(x[:, 3]); return y", 1),
    ("x[1:] = x[:-1].clone(); return y", 2),
    ("x.copy_(x.flip(1)); return x * 2", 2),
    ("x.t().add_(y.t()); x.unsqueeze(0)[:, 1].neg_(); return x.t()", None),
    ("x.unflatten(1, [2, 4])[:, 1, 1:3].fill_(5); return x * y", None),
    ("z = x.contiguous() + 1; v = z.view(-1); v[3:11] = 0; z[0].add_(1); return z, v * 2", 1),
    ("z = torch.empty_like(x); z[:, :3] = y[:, :3]; z[:, 3:] = x[:, 3:]; return z.clamp_(0, 1)", 1),
    ("z = x + 1; v = z[0]; w = z.detach(); z.mul_(2); w.add_(1); return v + 1, v, w", 1),
    ("x[x > 0] = 0.5; y.masked_fill_(x < 0, 2); return x + y", 1),
    ("x[y[:, 0] > 0] = y[0]; x[:, y[0] > 0] = 1.0; return x", 1),
    ("x.sub_(x.mean(1, keepdim=True)); x.div_(x.norm(2, 1, keepdim=True)); return y", 1),
    ("x.add_(y); return torch.layer_norm(x, [8])", 1),
    ("x.copy_(x.softmax(0)); y.cumsum_(1); return x", None),
    ("x.sub_(x.mean()); return y", 1),
    ("total = x.sum(1); x.mul_(2); return total, x.amax(0)", None),
    ("x[:, 0] = x.sum(1); return y", 2),
    ("torch.add(x, y, out=x); torch.sin(x, out=y); return y", 1),
    ("torch.sum(y, 1, out=x[:, 0]); return x", 1),
    ("torch.cat([y[:2], y[2:] * 2], 0, out=x); return x", 1),
    ("x.lt_(y); y.triu_(); return x", 1),
    ("x.addcmul_(y, y, value=2).lerp_(y, 0.3).add_(x); return x", 1),
    ("x.diagonal().add_(1); z = y * 2; z.diagonal(-2).copy_(z[0, 2:].sum()); return z, x * 2", None),
    ("x[:0] = 1; y.add_(1); return x", 1),
]


@pytest.mark.parametrize(("text", "launches"), WRITES, ids=[row[0] for row in WRITES])
def test_write(text, launches):
    first, *others = pairs()
    program = statements(text, "x, y")
    assert_effects_match_eager(program, first, launches=launches)
    assert_effects_match_eager(program, *others, launches=None)


@pytest.mark.parametrize("dtypes", [(torch.half, torch.float), (torch.int8, torch.int64), (torch.double, torch.bool)])
def test_a_write_keeps_the_dtype(dtypes):
    program = statements("x.add_(y); x[0] = y[1] * 3; x.mul_(3); return x + y", "x, y")
    assert_effects_match_eager(program, tuple(make(5, 7, dtype=dtype) for dtype in dtypes))


def test_augmented_logic_and_several_outs():
    text = (
        "x.bitwise_and_(y).__ixor__(5).__ilshift__(1); torch.ops.aten.max(y, 1, False, max=a, max_values=b); return x"
    )
    x, y, a, b = (make(*shape, dtype=torch.int64) for shape in [(5, 40), (5, 40), (5,), (5,)])
    assert_effects_match_eager(statements(text, "x, y, a, b"), (x, y, a, b))


# Threads past the end of a tile or a row repeat an element, which an update must not apply twice.
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("x.add_(y.t())", (130, 130)),
        ("x.add_(y[0] * y[:, :1])", (514, 514)),
        ("x.div_(x.abs().amax(1, keepdim=True))", (37, 333)),
        ("x.sub_(x.mean(0))", (333, 37)),
        ("x.sub_(x.mean(1, keepdim=True))", (3, 40001)),
        ("x.add_(1); y[:, 0] = x.amax(1)", (37, 101)),
        ("x.sub_(x.mean())", (301, 1001)),
        ("x.cumsum_(1)", (5, 301)),
        ("x.div_(x.norm(2, 1, keepdim=True))", (2001, 3)),
    ],
)
def test_each_schedule_updates_once(text, shape):
    assert_effects_match_eager(statements(f"{text}; return x", "x, y"), (make(*shape), make(*shape)))


def test_positions_that_change():
    program = statements("x[a:b] = y[a:b] * 2; x[c].add_(1); return x[1:4] + x[b - 1]", "x, y, a: int, b: int, c: int")
    spots = [(a, b, c) for a, b in [(0, 2), (1, 4), (2, 3), (3, 7), (4, 7)] for c in (0, 3)]
    assert_effects_match_eager(program, *[(make(7, 4), make(7, 4), *spot) for spot in spots], launches=None)


def test_sparse_writes_through_a_reshape():
    program = statements("x.unflatten(0, [-1, 4])[:, 1].mul_(2); x[:2] = 0; return x")
    assert_effects_match_eager(statements("x.unflatten(0, [-1, 64])[:, 1].mul_(2); return x"), make(640))
    assert_effects_match_eager(program, make(64), launches=None)


def test_arguments_that_start_to_overlap():
    program = statements("a.mul_(2); b.add_(1); return a * b", "a, b")
    whole = make(24)
    apart = (whole[:8], whole[8:16])
    assert_effects_match_eager(program, apart, apart[::-1], (make(8), make(8)))
    assert_effects_match_eager(program, (whole[:8], whole[4:12]), (whole[0:16:2], whole[1:16:2]), launches=3)
    assert_effects_match_eager(program, apart)
    assert_effects_match_eager(statements("a.mul_(2); b.add_(1); return a * b", "a, b"), (whole, whole), apart)


@pytest.mark.falls_back
def test_overlap_inside_the_script_is_eagers_error():
    program = statements("x[a : a + 4].add_(x[b : b + 4]); return x", "x, a: int, b: int")
    assert_effects_match_eager(program, (make(12), 2, 7), (make(12), 7, 2), (make(12), 3, 3))
    x = make(12)
    before = x.clone()
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        program.scripted(x, 2, 4)
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: (make(1, 4).expand(3, 4), make(3, 4)), "more than one element of the written-to tensor"),
        (lambda: (make(1, 4), make(3, 4)), "doesn't match the broadcast shape"),
        (lambda: (make(3, 4, dtype=torch.int32), make(3, 4)), "can't be cast to the desired output type"),
        (lambda: (make(3, 4).requires_grad_(), make(3, 4)), "a leaf Variable that requires grad"),
    ],
)
@pytest.mark.cuts
@pytest.mark.falls_back
def test_an_error_leaves_what_eager_leaves(bad, message):
    program = statements("y.add_(1); x.add_(y); y.add_(1); return x", "x, y")
    assert_effects_match_eager(program, (make(3, 4), make(3, 4)))
    x, y = bad()
    want = y + 1
    with pytest.raises(RuntimeError, match=message):
        program.scripted(x, y)
    assert torch.equal(y, want)
    assert y._version == 1


@pytest.mark.falls_back
def test_an_error_leaves_no_plan_that_cuts_later_calls():
    program = statements("x.lerp_(y, 0.3); return x", "x, y")
    for bad in (make(5, 1), make(5, 4)):
        with pytest.raises(RuntimeError, match="match"):
            program.scripted(bad, make(5, 5))
    assert_effects_match_eager(program, (make(5, 5), make(5, 5)))


@pytest.mark.cuts
def test_out_of_another_size_is_left_to_aten():
    program = statements("torch.add(x * 2, 1, out=y); return y * 3", "x, y")
    assert_effects_match_eager(program, (make(5), make(0)), launches=2, cuts=1)
    assert_effects_match_eager(program, (make(5), make(5)))


def test_a_write_invalidates_what_autograd_saved():
    weight, x = make(5).requires_grad_(), make(5)
    loss = (weight * x).sum()
    with counting() as counted:
        statements("x.mul_(2); return x").scripted(x)
    assert (counted["launches"], counted["fallbacks"]) == (1, 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_and_inference_tensors(mode):
    program = statements("p.sub_(g, alpha=0.1); z = p * 2; z[0] = 1; return z", "p, g")
    p = make(9).requires_grad_()
    with mode():
        assert_effects_match_eager(program, (make(9), make(9)))
        want = p.clone()
        program.eager(want, torch.ones_like(p))
        program.scripted(p, torch.ones_like(p))
    assert jitfuse.counters()["fallbacks"] == 0
    torch.testing.assert_close(p.detach(), want)
    assert p._version == 1


def test_autocast_leaves_writes_alone():
    program = statements("x.addmm_(y, y); return x", "x, y")
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_effects_match_eager(program, (make(4, 4), make(4, 4)))


@pytest.mark.cuts
def test_a_lazy_clone_is_not_written_through():
    program = statements("x.add_(1); return x * 2")
    assert_effects_match_eager(program, make(6))
    original = make(6)
    before = original.clone()
    assert torch.equal(program.scripted(torch._lazy_clone(original)), (before + 1) * 2)
    assert torch.equal(original, before)


@pytest.mark.falls_back
def test_a_failed_compilation_leaves_the_inputs_to_the_interpreter(monkeypatch):
    if DEVICE == "cuda":
        pytest.skip("only the emulator's compiler can be replaced")
    first = statements("x.add_(1); return x")
    assert_effects_match_eager(first, make(6, 7))
    program = statements("x.add_(1); y.copy_(y.flip(0) * 1.2345); return x", "x, y")
    monkeypatch.setenv("JITFUSE_CXX", "no-compiler-for-writes")  # each message is given once in a process
    monkeypatch.delenv("JITFUSE_STRICT")
    jitfuse.enable(emulate=True)
    arguments = (make(6, 7), make(1 << 22))
    want = copy.deepcopy(arguments)
    program.eager(*want)
    with pytest.warns(UserWarning, match="falls back"):
        program.scripted(*arguments)
    assert jitfuse.counters()["fallbacks"] == 1
    assert all(map(torch.equal, arguments, want))


@pytest.mark.parametrize("steps", [5, 40])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_recurrence_is_one_kernel(steps, axis):
    program = Program("""
        def f(x, y, axis: int):
            result = torch.zeros_like(x)
            state = torch.zeros_like(x.select(axis, 0))
            states = [state]
            for t in range(x.size(axis)):
                state = torch.tanh(state * 0.5 + x.select(axis, t))
                result.select(axis, t).copy_(state)
                y.select(axis, t).add_(state)
                states.append(state * 2)
            return result, torch.stack(states[1:], axis)
    """)
    x, y = (make(steps, 64).transpose(0, axis).contiguous() for _ in range(2))
    assert_effects_match_eager(program, (x, y, axis), launches=1 if axis == 0 or steps > 32 else None)


def test_a_long_loop_writes_row_by_row():
    program = Program("""
        def f(x):
            for t in range(1, x.size(0)):
                x[t].add_(x[t - 1])
            return x
    """)
    with counting() as counted:
        assert_effects_match_eager(program, make(3000, 4, dtype=torch.int64), launches=None)
    assert counted["plans"] < 10


@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.BatchNorm2d(6),
        lambda: torch.nn.BatchNorm2d(6, momentum=0.5, affine=False),
        lambda: torch.nn.InstanceNorm2d(6, track_running_stats=True),
    ],
)
def test_running_statistics(layer):
    eager = torch.nn.Sequential(layer(), torch.nn.ReLU(inplace=True)).to(DEVICE)
    scripted = fresh_script(eager)
    before = versions(list(scripted.buffers())), versions(list(eager.buffers()))
    for batch in (4, 4, 9):
        x = make(batch, 6, 5, 7) + 3
        with torch.no_grad(), counting() as counted:
            torch.testing.assert_close(scripted(x), eager(x))
        assert (counted["fallbacks"], counted["cuts"]) == (0, 0)
        assert 0 < counted["launches"] <= 2
        assert_values_equal(list(scripted.buffers()), list(eager.buffers()), None)
    for_each = [
        [now - then for now, then in zip(versions(list(module.buffers())), old, strict=True)]
        for module, old in zip((scripted, eager), before, strict=True)
    ]
    assert for_each[0] == for_each[1]


def test_an_optimizer_step_over_lists():
    def step(weights: list[torch.Tensor], gradients: list[torch.Tensor], moments: list[torch.Tensor], rate: float):
        for weight, gradient, moment in zip(weights, gradients, moments):  # noqa: B905  (TorchScript has no `strict`)
            moment.mul_(0.9).add_(gradient)
            weight.sub_(moment, alpha=rate)
        return weights

    lists = [[make(*shape) for shape in [(3,), (40, 7), (1000,), (5, 5, 5)]] for _ in range(3)]
    assert_same_effects(fresh_script(step), step, *lists, 0.01, launches=1)
