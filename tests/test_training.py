"""Whole training steps: a transformer, autocast, DistributedDataParallel, and a molecular potential."""

import copy
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import jitfuse
from gradients import assert_same_gradients, leaves_of
from harness import DEVICE, counting, fresh_script, make

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks" / "yardstick"))
import workloads
from workload import Maker

WORDS, WIDTH, LENGTH = 24, 32, 20


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).chunk(3, -1)
        later = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).triu(1)
        scores = (q @ k.transpose(1, 2) / q.size(-1) ** 0.5).masked_fill(later, float("-inf"))
        x = x + self.out(scores.softmax(-1) @ v)
        return x + self.down(F.gelu(self.up(self.second(x))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks, self.head = nn.Sequential(Block(), Block()), nn.Linear(WIDTH, WORDS)

    def forward(self, text):
        x = self.blocks(self.words(text[:, :-1]) + self.places)
        return F.cross_entropy(self.head(x).flatten(0, 1), text[:, 1:].flatten())


def texts(count):
    """Each word is the one before it plus 1, 2 or 3."""
    return torch.randint(1, 4, (count, 2, LENGTH + 1)).cumsum(-1).remainder(WORDS).to(DEVICE)


def train(model, batches):
    """The losses, and the memory that is taken after each step."""
    optimizer, losses, taken = torch.optim.AdamW(model.parameters(), 2e-3), [], []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        taken.append(torch.cuda.memory_allocated() if DEVICE == "cuda" else 0)
    return torch.tensor(losses), taken


def test_a_transformer_learns_as_in_eager():
    model, batches = Transformer().to(DEVICE), texts(200 if DEVICE == "cuda" else 25)
    with counting() as counted:
        got, taken = train(fresh_script(model), batches)
    want, _ = train(model, batches)
    assert counted["fallbacks"] == 0 and counted["launches"] > 20 * len(batches)
    assert want[-5:].mean() < 0.9 * want[0]
    print(f"the loss differs by at most {(got / want - 1).abs().max():.1e}; memory is {set(taken[2:])}")
    torch.testing.assert_close(got, want, rtol=0.01, atol=0)
    assert len(set(taken[2:])) == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16] if DEVICE == "cuda" else [torch.bfloat16])
def test_autocast(dtype):
    def step(x, weight, small, gain):
        hidden = F.gelu(F.linear(F.layer_norm(x, [32], gain), weight))
        mixed = hidden[:, :8] @ small
        return hidden, mixed, F.softmax(mixed, -1).exp().sum(-1) * gain[0]

    def under_autocast(function):
        def call(*arguments):
            with torch.autocast(DEVICE, dtype, enabled=arguments[0].dtype != torch.float64):
                return function(*arguments)

        return call

    arguments = make(24, 32), make(40, 32) / 8, make(8, 5) / 4, make(32)
    scripted = under_autocast(fresh_script(step))
    assert_same_gradients(scripted, under_autocast(step), *arguments, order=1)
    with torch.autograd.profiler.profile() as trace:
        scripted(*leaves_of(arguments))
    assert not [event.name for event in trace.function_events if event.name == "aten::_to_copy"]


def test_distributed_data_parallel(tmp_path):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU()).to(DEVICE)
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped, reference = nn.parallel.DistributedDataParallel(fresh_script(model)), copy.deepcopy(model)
        buckets = []

        def doubled(_, bucket):
            buckets.append(bucket.index())
            future = torch.futures.Future()
            future.set_result(bucket.buffer() * 2)
            return future

        wrapped.register_comm_hook(None, doubled)
        for x in make(2, 6, WIDTH):
            wrapped.zero_grad()
            reference.zero_grad()
            wrapped(x).square().sum().backward()
            (2 * reference(x).square().sum()).backward()
            for ours, theirs in zip(wrapped.parameters(), reference.parameters(), strict=True):
                torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-4)
    finally:
        torch.distributed.destroy_process_group()
    assert len(buckets) == 2
    assert jitfuse.counters()["launches"] > 0 and jitfuse.counters()["fallbacks"] == 0


def test_a_new_neighbour_count_compiles_nothing():
    small = DEVICE == "cpu"
    calls = workloads._potential_calls(Maker(DEVICE, small=small), 12 if small else 500, train=True)
    position, pairs, *weights = calls[-1]
    scripted = fresh_script(workloads._pair_energy)

    def step(function, count):
        with counting() as forward:
            energy = function(position, pairs[:, :count].contiguous(), *weights)
        with counting() as first:
            (force,) = torch.autograd.grad(energy, position, create_graph=True)
        with counting() as second:
            found = torch.autograd.grad(force.square().sum(), weights)
        return (energy, force, found), (forward, first, second)

    most = pairs.size(1)
    for number, count in enumerate(range(most, most - 5, -1)):
        got, passes = step(scripted, count)
        torch.testing.assert_close(got, step(workloads._pair_energy, count)[0])
        assert all(each["launches"] > 0 and each["fallbacks"] == each["cuts"] == 0 for each in passes)
        assert number == 0 or not any(each["kernels_compiled"] or each["plans"] for each in passes)


def layers(x, weights: list[torch.Tensor]):
    for weight in weights:
        x = torch.tanh(x @ weight)
    return x.sum(0)


@pytest.mark.parametrize("width", [24, pytest.param(2048, marks=pytest.mark.gpu)])
def test_backward_frees_what_was_saved_unless_the_graph_is_retained(width):
    """At the larger width the device is the bound, so gradients get their memory only when they are computed."""
    x, weights = make(width, width).double(), [(make(width, width).double() / width).requires_grad_() for _ in range(4)]
    want = torch.autograd.grad(layers(x, weights).sum(), weights)
    scripted, saved = fresh_script(layers), []

    def pack(tensor):
        saved.append(StorageWeakRef(tensor.untyped_storage()))
        return tensor.detach()

    for _ in range(4):
        saved.clear()
        with counting() as counted:
            with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
                result = scripted(x, weights)
            torch.testing.assert_close(torch.autograd.grad(result.sum(), weights, retain_graph=True), want)
            assert not any(each.expired() for each in saved)
            freed = []
            result.grad_fn.register_hook(lambda *_, freed=freed: freed.extend(each.expired() for each in saved))
            torch.testing.assert_close(torch.autograd.grad(result.sum(), weights), want)
        assert sum(freed) >= 3
        assert (counted["launches"] > 0, counted["fallbacks"]) == (True, 0)
