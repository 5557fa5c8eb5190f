"""Reads and writes at positions that a tensor gives."""

import pytest
import torch

import jitfuse
from harness import (
    DEVICE,
    FLOATS,
    assert_effects_match_eager,
    assert_matches_eager,
    counting,
    expression,
    make,
    name_of,
    run_python,
    statements,
)


def indices(limit, *shape, low=0):
    return torch.randint(low, limit, shape, device=DEVICE)


def distinct(limit, count):
    return torch.randperm(limit, device=DEVICE)[:count]


READS = [
    "x[i], x[:, i], x[i, i], x[:, :, i[:, None]]",
    "x[i[:, None], :, i], x[1, i], x[i.int(), 1:]",
    "x[i - 5], x[-i, i], x.take(i - 3), x.take_along_dim(i.view(1, -1, 1) - 9, 1)",
    "x[:, [2, 0, 1]], x[[1, 0], [0, 2]], x.contiguous().take_along_dim(i.contiguous())",
    "x.index_select(0, i), x.index_select(-1, i[0]), x[0, 0, 0].index_select(0, i[:1] * 0)",
    "x.gather(1, i.view(1, -1, 1).expand(2, -1, 3)), x[0, 0].gather(0, i[0])",
    "torch.embedding(x[0], i), torch.embedding(x[1], i.unsqueeze(0).int()), torch.nn.functional.one_hot(i, x.size(0))",
    "(x * 2).relu()[i][:, i.flip(0)] + 1, torch.cat([x, -x])[i * 2], x[i[i % 2]]",
    "x.slice_scatter(x[:, 1:4] * 2, 1, 0, 5, 2), x.select_scatter(x[0] + 1, 0, -2)",
    "x[i].softmax(-1), x.sum(2)[i], x[i[:0]], x[:, i].sum(1)",
]


@pytest.mark.parametrize("text", READS)
def test_read(text):
    calls = [(make(5, 6, 8), indices(5, 4)), (make(7, 9, 6).permute(2, 0, 1), indices(6, 22)[::2])]
    assert_effects_match_eager(expression(text, "x, i"), *calls, launches=None)


def test_an_embedding_and_its_norm_are_one_kernel():
    program = expression("torch.layer_norm(torch.embedding(x, i) + p, [x.size(1)])", "x, i, p")
    assert_effects_match_eager(program, (make(50, 64), indices(50, 3, 7), make(7, 64)))


# `i` may repeat an index and `u` does not. Then the launches.
UPDATES = [
    ("x[u] = y; return x", 1),
    ("x[u - 6, 1:] = 2.5; return x + 1", 2),
    ("x[u, u] = y[:, 0]; x[:, u] += 1; return x", None),
    ("x.index_put_([i], y, accumulate=True); return x", 1),
    ("x.index_add_(0, i, y * 2, alpha=3); return x", 1),
    ("x.t().index_add_(1, i, y.t()).index_fill_(0, i - 6, 1); return x", 2),
    ("return torch.zeros_like(x).index_add_(0, i, x[u] * y).relu()", 3),
    ("return x.index_copy(0, u, y), x.index_fill(1, i, y[0, 0])", 2),
    ("old = x[u]; x[u] = y; return old * 2, x.sum(0)", None),
    ("x[u] = x[u.flip(0)]; return x", None),
    ("x.mul_(2).index_add_(0, i, x[u]); return x", None),
    ("a = x.index_add(0, i, y); return a.index_add(0, u, y), a", None),
    ("z = x.contiguous().clone(); z.view(-1).index_add_(0, i, y[:, 0]); return z", 2),
    ("x[1:].scatter_(1, u[:, None], y); return x", 1),
    ("return x.scatter(1, i[:, None], 3), x.scatter_add(0, i[:, None].expand_as(y), y)", 2),
    ("return x.scatter(0, i[:, None], 2, reduce='multiply'), x.index_add(0, i[:0], y[:0])", 2),
    ("x.index_add_(0, i, y.softmax(1)); return x", 1),
]


def update_call(rows, width, count, dtype=torch.float32):
    return make(rows, width, dtype=dtype), make(count, width, dtype=dtype), indices(6, count), distinct(6, count)


@pytest.mark.parametrize(("text", "launches"), UPDATES, ids=[row[0] for row in UPDATES])
def test_update(text, launches):
    program = statements(text, "x, y, i, u")
    assert_effects_match_eager(program, update_call(6, 40, 4), launches=launches)
    x, *others = update_call(8, 7, 5)
    assert_effects_match_eager(program, (x.t().contiguous().t(), *others), launches=None)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, *FLOATS], ids=name_of)
def test_scatter_reduce(dtype):
    text = ", ".join(
        f"x.scatter_reduce(0, i, y, '{how}', include_self={own})"
        for how in ["sum", "prod", "mean", "amax", "amin"]
        for own in (True, False)
    )
    x, y = ((make(rows, 5) * 0.7).round().to(dtype) for rows in (6, 9))
    assert_effects_match_eager(expression(text, "x, y, i"), (x, y, indices(5, 9, 5)), launches=None)


def test_many_threads_add_to_few_places():
    program = expression("x.index_add(0, i, y), x.index_reduce(0, i, y, 'amax')", "x, y, i")
    call = make(3, 8, dtype=torch.int32), make(5001, 8, dtype=torch.int32), indices(3, 5001)
    assert_effects_match_eager(program, call, launches=2)


@pytest.mark.parametrize("start", [0, 1, 2])
def test_rows_are_added_with_the_widest_atomics_that_their_alignment_allows(start):
    program = statements("x.index_add_(0, i, y * 2); return x", "x, i, y")
    x = make(7, 72, dtype=torch.int8).float()[:, start : start + 64]
    arguments = (x, torch.arange(8200, device=x.device) % 7, make(8200, 64, dtype=torch.int8).float())
    assert_effects_match_eager(program, arguments)
    (kernel,) = jitfuse.explain(program.scripted, *arguments).kernels
    assert f"add_floats<{(4, 1, 2)[start]}>(out" in kernel.source


@pytest.mark.cuts
def test_a_mask_of_many_elements_cuts_the_plan():
    assert_effects_match_eager(statements("y = x * 2; return y[x > 0] + 1"), make(1100, 1000), launches=2, cuts=1)
    assert_effects_match_eager(statements("x[x > 0] += 1; return x * 2"), make(9), launches=None)


OUT_OF_RANGE = {
    "index": "x[i]",
    "index_select": "x.index_select(0, i)",
    "gather": "x.gather(0, i[:, None])",
    "embedding": "torch.embedding(x, i)",
    "one_hot": "torch.nn.functional.one_hot(i, 6)",
    "index_put": "x.index_put_([i], x[0] * 2)",
    "index_add": "x.index_add(0, i, x[:4])",
    "scatter": "x.scatter(0, i[:, None], 1)",
    "scatter_add": "x.scatter_add(0, i[:, None], x)",
    "scatter_reduce": "x.scatter_reduce(0, i[:, None], x, 'amax')",
}


@pytest.mark.skipif(DEVICE == "cuda", reason="an assertion on a GPU ends the process's use of it")
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_out_of_range_raises_in_the_emulator(name):
    program = expression(OUT_OF_RANGE[name], "x, i")
    assert_effects_match_eager(program, (make(6, 8), distinct(6, 4)), launches=None)
    for bad in (6, -7, 1 << 32):
        with counting() as counted, pytest.raises(RuntimeError, match=f"an index of {name} is out of range"):
            program.scripted(make(6, 8), torch.tensor([0, 1, bad, 2]))
        assert counted["fallbacks"] == 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["index", "embedding", "index_put", "scatter_add"])
def test_out_of_range_asserts_on_the_device(name, tmp_path):
    result = run_python(
        tmp_path,
        f"""
        jitfuse.enable()
        f = torch.jit.CompilationUnit("def f(x, i):\\n  return {OUT_OF_RANGE[name]}\\n").f
        x = torch.ones(6, 8, device=device)
        f(x, torch.tensor([0, 1, 3, 2], device=device))
        try:
            f(x, torch.tensor([0, 1, 1 << 32, 2], device=device))
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(error)
        """,
    )
    assert "device-side assert" in result.stdout
    assert f"an index of {name} is out of range" in result.stderr + result.stdout


def test_a_reduction_of_a_scatter_whose_update_has_more_axes():
    program = expression("x.index_put([i], torch.cat([y, -y], 3), accumulate=True).sum(0)", "x, i, y")
    index = torch.randint(5, (2, 3, 2), device=DEVICE)
    assert_matches_eager(program, (make(5, 4).round(), index, make(2, 3, 2, 2).round()), launches=None)


def test_a_scatter_beside_a_sum_over_rows_adds_four_at_once():
    program = expression("(x * y).sum(1), torch.zeros_like(x).index_add(0, i, x * y)", "x, y, i")
    call = make(300, 128), make(300, 128), torch.randint(300, (300,), device=DEVICE)
    assert_effects_match_eager(program, call, launches=2)
    assert "add_floats<4>" in jitfuse.explain(program.scripted, *call).kernels[-1].source
