"""Containers, literals, traced sizes and very long lists around the math, and launches that are shared."""

import io
import warnings

import pytest
import torch
from torch import Tensor

import jitfuse
from harness import (
    DEVICE,
    Program,
    assert_effects_match_eager,
    assert_matches_eager,
    assert_same,
    counting,
    expression,
    make,
    statements,
)


def test_dicts_that_are_made_here():
    def f(x: Tensor, extra: dict[str, Tensor], name: str):
        parts = {"double": x * 2, name: x + 1}
        for key, value in extra.items():
            parts[key] = value - parts.get(key, x)
        by_rank: dict[int, Tensor] = {}
        by_rank[x.dim()] = torch.stack(list(parts.values())).sum(0)
        missing = parts.get("missing")
        if missing is None and "double" in parts and len(parts.keys()) == len(parts):
            by_rank[0] = parts["double"] * by_rank[x.dim()]
        return parts.copy(), by_rank

    calls = [
        (make(5, 4), {"a": make(5, 4)}, "b"),
        (make(5, 4), {"a": make(5, 4)}, "double"),
        (make(6), {"double": make(6), "c": make(6)}, "c"),
        (make(6), {"missing": make(6), "c": make(6)}, "c"),
    ]
    assert_matches_eager(f, *calls)
    assert (jitfuse.counters()["regions"], jitfuse.cuts()) == (1, 0)


@pytest.mark.cuts
def test_a_dict_from_outside_is_really_changed():
    program = Program("""
        def f(x, seen: Dict[str, Tensor]):
            seen["last"] = x * 2
            return seen["last"] + seen["first"]
    """)
    x = make(4)
    assert torch.equal(program.scripted(x, {"first": x}), x * 2 + x)
    assert (jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == (1, 0)


LITERALS = [
    "x * torch.tensor([1.0, -2.0, 0.5], device=x.device)",
    "x + torch.tensor([[n, 2, n * 3]], dtype=x.dtype, device=x.device) * torch.tensor(s, device=x.device)",
    "x - torch.tensor([1.5, 2.5, s]).view(1, 3).to(x.device)",
    "x + (torch.arange(x.size(0)) * n).unsqueeze(1).to(x)",
    "x[:, :1] * torch.tensor([float(i) for i in range(100)], device=x.device)",
    "x[:, [2, 0]] * torch.tensor(3), torch.tensor([True, False], device=x.device)",
]


@pytest.mark.parametrize("text", LITERALS)
def test_literals_are_part_of_the_kernel(text):
    program = expression(text, "x, n: int, s: float")
    assert_effects_match_eager(program, (make(5, 3), 2, 0.25), (make(7, 3), -4, 8.0))
    assert jitfuse.counters()["plans"] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("text", [*LITERALS, "x * torch.tensor([1.0, -2.0, 0.5]).to(x.device)"])
def test_literals_cost_no_copy(text):
    program, call = expression(text, "x, n: int, s: float"), (make(5, 3), 2, 0.25)
    assert_effects_match_eager(program, call)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        program.scripted(*call)
        torch.cuda.synchronize()
    on_device = [event.name for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert [name[:6] for name in on_device] == ["fused_"]


def test_a_literal_is_new_in_each_call():
    program = statements(
        "t = torch.tensor([1.0, 2.0], device=x.device); t.add_(x); return t, torch.tensor([x.size(0)])"
    )
    assert_effects_match_eager(program, make(2), make(2))


def test_sizes_that_tracing_has_made_tensors_of():
    def f(x):
        rows, width = x.shape
        halves = x.view(rows, width // 2, 2).sum(-1) / (width * 2)
        return halves[:, : width // 4] * torch.tensor([2.0], device=DEVICE) + rows

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        traced = torch.jit.trace(f, make(3, 8), check_trace=False)
    jitfuse.reset_counters()
    for shape in [(3, 8), (5, 16), (9, 24)]:
        assert_same(traced, f, make(*shape), launches=1)
    assert (jitfuse.counters()["regions"], jitfuse.cuts()) == (1, 0)


class Tracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(6))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.turn = torch.nn.Linear(3, 6)

    def forward(self, x: Tensor):
        y = self.turn(x)
        self.steps.add_(1)
        self.average.lerp_(y[0], 0.5)
        return y - self.average * self.steps


@pytest.mark.parametrize("kind", ["scripted", "loaded", "traced", "frozen"])
def test_buffers_are_written_and_changed_weights_are_seen(kind):
    torch.manual_seed(1)
    eager = Tracker().to(DEVICE).eval()
    torch.manual_seed(1)
    fused = Tracker().to(DEVICE).eval()
    with torch.no_grad():
        fused = torch.jit.trace(fused, make(4, 3), check_trace=False) if kind == "traced" else torch.jit.script(fused)
        eager.load_state_dict(fused.state_dict())
        if kind == "loaded":
            archive = io.BytesIO()
            torch.jit.save(fused, archive)
            fused = torch.jit.load(io.BytesIO(archive.getvalue()))
        elif kind == "frozen":
            fused = torch.jit.freeze(fused, preserved_attrs=["turn"])
        for _ in range(3):
            x = make(4, 3)
            with counting() as counted:
                torch.testing.assert_close(fused(x), eager(x))
            assert (counted["fallbacks"], counted["cuts"]) == (0, 0)
            assert 1 <= counted["launches"] <= 2
            for module in (eager, fused):
                module.turn.weight.mul_(2)


class Log(torch.nn.Module):
    entries: list[Tensor]

    def __init__(self):
        super().__init__()
        self.entries = [torch.ones(4, device=DEVICE)]
        self.others = [torch.zeros(4, device=DEVICE)]

    def forward(self, x: Tensor, same: bool):
        others = self.entries if same else self.others
        self.entries.append(x * 2)
        self.entries.append(x + others[-1])
        return self.entries[-1] * len(self.entries)


def test_appending_to_a_list_from_outside():
    """Reading the list again takes another plan, and no cut."""
    eager, scripted = Log(), torch.jit.script(Log())
    for same, launches in [(False, 2), (True, 3), (False, 2)]:
        assert_same(scripted, eager, make(4), same, launches=launches)
        torch.testing.assert_close(list(scripted.entries), eager.entries)
    assert jitfuse.cuts() == 0


class Smoother(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(5))
        self.state = torch.zeros(5, device=DEVICE)
        self.calls = 0

    def forward(self, x: Tensor):
        self.calls += 1
        self.total += x
        self.state = self.state * 0.5 + x
        return self.state * self.calls - self.total


@pytest.mark.parametrize("shared", [False, True])
def test_assignments_to_attributes(shared):
    def model():
        first = Smoother()
        return first, first if shared else Smoother()

    eager = torch.nn.Sequential(*model()).to(DEVICE)
    parts = {part: torch.jit.script(part.to(DEVICE)) for part in model()}
    scripted = torch.jit.script(torch.nn.Sequential(*(list(parts.values()) * 2)[:2]))
    for _ in range(3):
        assert_same(scripted, eager, make(5), launches=2 if shared else 1)
    last = list(parts.values())[-1]
    torch.testing.assert_close((last.state, last.total, last.calls), (eager[1].state, eager[1].total, eager[1].calls))
    assert jitfuse.cuts() == 0
    assert jitfuse.counters()["plans"] <= 2


def test_a_list_of_5000_tensors():
    def f(xs: list[Tensor]):
        total = torch.zeros_like(xs[0])
        for x in xs:
            total += x.mul_(2)
        return total, torch.stack(xs).amax(0), torch.cat([x + 1 for x in xs])

    xs = [make(3, dtype=torch.int64) for _ in range(5000)]
    want_xs = [x.clone() for x in xs]
    want = f(want_xs)
    with counting() as counted:
        got = torch.jit.script(f)(xs)
    assert counted["launches"] > 0
    assert (counted["fallbacks"], counted["cuts"]) == (0, 0)
    assert all(map(torch.equal, [*got, *xs], [*want, *want_xs]))


@pytest.mark.parametrize(
    "text",
    [
        "x + 1, y * 2, z.sum(1), x.t().contiguous(), y.softmax(0), (z > 0).cumsum(1)",
        "torch.cat([x[:, :3] * 2, x[:, 3:5]], 1), z.max(1), y.flip(0)",
        "x[:, :3].norm(2, 1) + x[:, 3:9].square().sum(1), z[:40].amax(1) * x[0, 0]",
    ],
)
def test_small_independent_kernels_share_a_launch(text):
    program = expression(text, "x, y, z")
    assert_matches_eager(program, (make(200, 130), make(333), make(50, 700)), (make(90, 12), make(5), make(41, 9)))


def test_kernels_part_again_when_a_schedule_needs_its_own_launch():
    program = expression("x.sum(), y * 2", "x, y")
    assert_matches_eager(program, (make(100), make(7, 3)))
    assert_matches_eager(program, (make(1 << 20), make(7, 3)), launches=2)


def test_large_kernels_keep_their_own_launches():
    assert_matches_eager(expression("x * 2, y + 1", "x, y"), (make(1 << 23), make(7)), launches=2)


COMPLEX_VIEWS = [
    "z.real * z.imag, z.conj() * z, z.conj().imag + 1, z.conj().resolve_conj()",
    "torch.view_as_real(z * 2).flatten(-2).half(), torch.view_as_real(z)[1:, :, 1] + 1",
    "torch.view_as_complex(x.unflatten(1, [-1, 2])) * z[:, :3], torch.view_as_complex(x[:, 2:4] + 1)",
    "(z * 2).conj()[1:], (z + 1).real.t(), torch.view_as_real(z - 1)[..., 0]",
]


@pytest.mark.parametrize("text", COMPLEX_VIEWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_views_of_complex_numbers(text, dtype):
    def call(rows):
        return torch.complex(make(rows, 5, dtype=dtype), make(rows, 5, dtype=dtype)), make(rows, 6, dtype=dtype)

    assert_matches_eager(expression(text, "z, x"), call(4), call(9))


def test_writes_through_views_of_complex_numbers():
    text = "z.real.mul_(2); z.imag[0] = 1.0; z.conj().add_(z.abs()); torch.view_as_complex(x).mul_(z[0]); return z * 2"
    assert_effects_match_eager(
        statements(text, "z, x"), (torch.complex(make(4, 5), make(4, 5)), make(5, 2)), launches=None
    )


def test_arguments_with_the_conjugate_bit():
    z = torch.complex(make(4, 5), make(4, 5))
    assert_matches_eager(expression("a * 2 + b, a[1:]", "a, b"), (z.conj(), z), (z, z.conj()))


@pytest.mark.falls_back
def test_a_pair_at_an_odd_offset_is_eagers_error():
    program = expression("torch.view_as_complex(x) * 2")
    assert_matches_eager(program, make(12)[2:10].view(4, 2))
    with pytest.raises(RuntimeError, match="storage_offset divisible by 2"):
        program.scripted(make(12)[1:9].view(4, 2))
