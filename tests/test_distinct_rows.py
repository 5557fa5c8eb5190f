"""Layers over rows that a gather or a broadcast repeats."""

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager, leaf, on_both
from harness import DEVICE, assert_matches_eager, counting, expression, make, name_of, statements

NODES, EDGES, WIDTH = 40, 8000, 96
MESSAGES = "torch._C._nn.linear(torch.cat([h[i], h.index_select(0, j), e], -1), w, b).tanh()"


def graph(dtype=torch.float32, edges=EDGES, nodes=NODES):
    i, j = torch.randint(1, nodes, (2, edges), device=DEVICE)
    h, e, w, b = (make(*s, dtype=dtype) / 16 for s in [(nodes, WIDTH), (edges, 3), (WIDTH, 2 * WIDTH + 3), (WIDTH,)])
    return h, i - nodes, j, e, w, b


def multiplies_nodes(scripted, *arguments):
    """Then no kernel of a matmul, and no library, moves as much as a row for each edge."""
    products = [each for each in jitfuse.explain(scripted, *arguments).kernels if "matmul" in each.schedule]
    return jitfuse.library_steps() == 0 and 0 < max(each.bytes for each in products) < EDGES * WIDTH


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_each_node_is_multiplied_once(dtype):
    scripted = assert_matches_eager(expression(MESSAGES, "h, i, j, e, w, b"), graph(dtype), launches=None)
    assert multiplies_nodes(scripted, *graph(dtype))


def test_gradients_of_each_order():
    assert_gradients_match_eager(expression(MESSAGES, "h, i, j, e, w, b"), graph(torch.float64), order=2)


def test_other_graphs_need_no_other_plan():
    program = expression(MESSAGES, "h, i, j, e, w, b")
    assert_matches_eager(program, graph(), graph(edges=8101, nodes=51), launches=None)
    with counting() as counted:
        assert_matches_eager(program, graph(edges=777, nodes=33), launches=None)
    assert counted["plans"] == 0


@pytest.mark.parametrize(
    "rows",
    [
        "torch.cat([h.unsqueeze(2).expand(-1, -1, 200, -1), h.sin().gather(1, near.flatten(1).unsqueeze(-1)"
        ".expand(-1, -1, h.size(2))).view(2, -1, 200, h.size(2))], -1)",
        "torch.cat([h.cos().unsqueeze(2).expand(-1, -1, 200, -1), torch.embedding(h[0], near)], 3).flatten(0, 2)",
    ],
)
def test_a_batch_with_a_list_of_neighbours(rows):
    program = expression(f"({rows} @ w).sin().sum(-2)", "h, near, w")
    call = make(2, 20, WIDTH) / 8, torch.randint(20, (2, 20, 200), device=DEVICE), make(2 * WIDTH, 128) / 64
    assert multiplies_nodes(assert_matches_eager(program, call, launches=None), *call)
    assert_gradients_match_eager(program, tuple(x.double() if x.is_floating_point() else x for x in call), order=1)


def test_a_gather_from_a_broadcast_has_no_gradient_of_that_shape():
    program = expression(
        "h.sin().unsqueeze(1).expand(-1, 50, -1, -1).gather(2, near.unsqueeze(-1).expand(-1, -1, -1, 8)).cos()",
        "h, near",
    )
    h, near = leaf(2, 50, 8), torch.randint(50, (2, 50, 4), device=DEVICE)
    assert_gradients_match_eager(program, (h, near), order=2)
    kernels = jitfuse.explain(program.scripted, h, near).kernels
    assert len(kernels) > 1
    assert max(each.bytes for each in kernels) < 50 * h.nbytes


def test_an_index_for_each_element_takes_no_whole_rows():
    call = make(NODES, WIDTH), torch.randint(NODES, (EDGES, WIDTH), device=DEVICE), make(WIDTH, WIDTH) / 16
    assert_matches_eager(expression("(h.gather(0, i) @ w).sin()", "h, i, w"), call, launches=None)


def test_a_node_without_edges_may_hold_anything():
    h, i, j, e, w, b = graph(torch.float64)
    h[0, :2] = torch.tensor([torch.nan, torch.inf])

    def observe(function, h, i, j, e, w, b):
        return torch.autograd.grad(function(h, i, j, e, w, b).sum(), [h, w])

    on_both(expression(MESSAGES, "h, i, j, e, w, b"), observe, h.requires_grad_(), i, j, e, w.requires_grad_(), b)


@pytest.mark.parametrize("seen", ["rows", "both"])
def test_what_the_caller_sees_gets_its_gradient(seen):
    program = statements(f"rows = h[i]; both = torch.cat([rows, rows], 1); return (both @ w).sin(), {seen}", "h, i, w")

    def observe(function, *arguments):
        result, seen = function(*arguments)
        return torch.autograd.grad(result.sum(), [seen, arguments[0]])

    h, w = leaf(NODES, WIDTH, dtype=torch.float64), make(2 * WIDTH, 64, dtype=torch.float64) / 16
    on_both(program, observe, h, graph()[1], w)


@pytest.mark.cuts
def test_so_does_what_the_script_asks_for():
    program = statements(
        "rows = h[i]; found = torch.autograd.grad([(rows @ w).sin().sum()], [rows])[0]; assert found is not None; "
        "return found",
        "h, i, w",
    )
    h, w = leaf(NODES, WIDTH, dtype=torch.float64), make(WIDTH, 128, dtype=torch.float64) / 16
    on_both(program, lambda function, *arguments: [function(*arguments)], h, graph()[1], w)
