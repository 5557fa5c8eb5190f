"""More programs of the kinds in answers.py. See run.py."""

import copy
import functools
import io

import torch
from kit import leaf, matches_eager, may_not_fuse, script
from torch import nn
from torch.testing import assert_close
from torch.utils import checkpoint as checkpointing
from torch.utils.checkpoint import checkpoint

import jitfuse

BIASED_SINE = "def f(x, b):\n    return (x + b).sin()\n"
TWO_HEADS = "def f(x, y):\n    h = x.tanh()\n    return h * 2, h * y\n"


@may_not_fuse
def selective_checkpointing_gets_eagers_gradient(device: str) -> None:
    contexts = functools.partial(checkpointing.create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])

    def program(f):
        x, w = leaf(device, 4, 8), leaf(device, 8, 8)
        checkpoint(lambda x, w: f(x @ w, x) * x, x, w, use_reentrant=False, context_fn=contexts).sum().backward()
        return x.grad, w.grad

    matches_eager(BIASED_SINE, program)


def a_checkpoint_in_debug_mode_gets_eagers_gradient(device: str) -> None:
    def program(f):
        x, b = leaf(device, 4, 8), leaf(device, 8)
        f(x, b)
        checkpoint(lambda x, b: f(x, b) * x, x, b, use_reentrant=False, debug=True).sum().backward()
        return x.grad, b.grad

    matches_eager(BIASED_SINE, program)


def saving_may_be_switched_and_scripts_reset_before_a_recomputation(device: str) -> None:
    def program(f):
        x, b = leaf(device, 4, 8), leaf(device, 8)
        y = checkpoint(lambda x, b: f(x, b) * x, x, b, use_reentrant=False)
        jitfuse.save_as_eager(False)
        if isinstance(f, torch.jit.ScriptFunction):
            jitfuse.reset(f)
        y.sum().backward()
        jitfuse.save_as_eager()
        return x.grad, b.grad

    matches_eager(BIASED_SINE, program)


def a_checkpoint_may_end_in_an_operator_of_atens(device: str) -> None:
    def program(f):
        x = leaf(device, 4, 8)
        checkpoint(f, x, use_reentrant=False).mul(x.detach()).sum().backward()
        return x.grad

    matches_eager("def f(x):\n    return (x * 2).sin().sort()[0]\n", program)


def checkpointed_stages_keep_their_masks_under_autocast(device: str) -> None:
    for reentrant in (False, True):
        stages = [torch.jit.script(nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.GELU()).to(device)) for _ in range(3)]
        x, found = leaf(device, 6, 8), []
        for run in (nn.Sequential(*stages), lambda x: checkpointing.checkpoint_sequential(stages, 3, x, reentrant)):
            torch.manual_seed(1)
            x.grad = None
            with torch.autocast(device, torch.bfloat16):
                y = run(x)
            y.float().sum().backward()
            found.append((y, x.grad))
        assert_close(*found, rtol=2e-2, atol=2e-2)


def a_fused_optimizer_may_step_a_bias_before_backward(device: str) -> None:
    def program(f):
        x, b = leaf(device, 4, 8), leaf(device, 8)
        y, b.grad = f(x, b), torch.ones_like(b)
        torch.optim.Adam([b], lr=1.0, fused=True).step()
        y.sum().backward()
        return x.grad

    matches_eager(BIASED_SINE, program)


def a_result_that_eager_does_not_save_may_be_overwritten(device: str) -> None:
    def program(f):
        x = leaf(device, 4, 8)
        first, second = f(x)
        first.data.zero_()
        second.sum().backward()
        return x.grad

    matches_eager("def f(x):\n    h = x.sum(0)\n    return h, (h * 2).sin()\n", program)


def an_index_or_a_mask_that_eager_derives_may_be_overwritten(device: str) -> None:
    def program(f):
        x, at, keep = leaf(device, 8), torch.arange(4, device=device), torch.arange(4, device=device) > 1
        y = f(x, at, keep)
        at.data.zero_(), keep.data.zero_()
        y.sum().backward()
        return x.grad

    matches_eager("def f(x, at, keep):\n    return x[at + 1].masked_fill(~keep, 0.0) * 2\n", program)


def two_heads_are_differentiated_one_after_the_other(device: str) -> None:
    def program(f):
        x, y = leaf(device, 3), leaf(device, 3)
        first, second = f(x, y)
        first.sum().backward()
        second.sum().backward()
        return x.grad, y.grad

    matches_eager("def f(x, y):\n    h = x + 1\n    return h.sin(), (h * y).cos()\n", program)


def an_unused_heads_weight_does_not_decay(device: str) -> None:
    def program(f):
        x, y, seen = leaf(device, 3), leaf(device, 3), []
        y.register_post_accumulate_grad_hook(lambda _: seen.append(1))
        optimizer = torch.optim.AdamW([x, y], weight_decay=0.5, lr=0.5)
        f(x, y)[0].sum().backward()
        optimizer.step()
        return x, y, len(seen)

    matches_eager(TWO_HEADS, program)


def jacobians_and_hessians_of_every_strategy(device: str) -> None:
    def program(f):
        x, b, functional = leaf(device, 3), leaf(device, 3), torch.autograd.functional
        return (
            functional.jacobian(f, (x, b), vectorize=True),
            functional.hessian(lambda x: f(x, b).sum(), x, vectorize=True),
            functional.hessian(lambda x: f(x, b).sum(), x, vectorize=True, outer_jacobian_strategy="forward-mode"),
            functional.jvp(f, (x, b), (b, x)),
            functional.hvp(lambda x: f(x, b).sum(), x, b),
        )

    matches_eager(BIASED_SINE, program)


def anomaly_detection_and_a_flop_counter_watch_backward(device: str) -> None:
    from torch.utils.flop_counter import FlopCounterMode

    def program(f):
        x, y = leaf(device, 3), leaf(device, 3)
        with torch.autograd.detect_anomaly():
            f(x, y)[1].sum().backward()
        loss = f(x, y)[1].sum()
        with FlopCounterMode(display=False):
            loss.backward()
        return x.grad, y.grad

    matches_eager(TWO_HEADS, program)


def mutation_may_be_allowed_on_saved_tensors(device: str) -> None:
    def program(f):
        x, b = leaf(device, 4, 8), leaf(device, 8)
        f(x, b)
        with torch.autograd.graph.allow_mutation_on_saved_tensors():
            h = x * 2
            y = f(h, b)
            h.add_(1)
            y.sum().backward()
        return x.grad

    matches_eager("def f(x, b):\n    return (x * b).sin()\n", program)


class _Twins(nn.Module):
    @torch.jit.export
    def twins(self, x):
        with torch.no_grad():
            frozen = (x * 3).tanh()
        return (x * 3).tanh() * frozen

    def forward(self, x):
        return torch.jit.wait(torch.jit.fork(self.twins, x)) + 1


def twins_stay_apart_in_a_fork_a_copy_and_a_loaded_method(device: str) -> None:
    scripted, x, file = torch.jit.script(_Twins()), leaf(device, 5), io.BytesIO()
    scripted(x)
    torch.jit.save(scripted, file)
    file.seek(0)
    wanted = torch.autograd.grad(_Twins().twins(x).sum(), x)
    for each in (scripted, copy.deepcopy(scripted), torch.jit.load(file).twins):
        assert_close(torch.autograd.grad(each(x).sum(), x), wanted)


def a_traced_and_a_frozen_model_fuse(device: str) -> None:
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)).to(device).eval()
    x = torch.randn(3, 8, device=device)
    for each in (torch.jit.trace(model, x), torch.jit.freeze(torch.jit.script(model))):
        jitfuse.reset_counters()
        assert_close(each(x), model(x))
        assert jitfuse.counters()["launches"]


def products_and_negations_of_ints_wrap(device: str) -> None:
    source = "def f(x, n: int):\n    return x * ((n * n * n) % 7) + (1 if n + n > n else 0) + (-n) // 5 % 3\n"
    x, numbers = torch.ones(3, device=device), [2, 3, 2**22, 2**40, 2**62, 2**63 - 1, -(2**63)]
    f = script(source)
    with torch.jit.optimized_execution(False):
        wanted = [f(x, n) for n in numbers]
    f = script(source)
    assert_close([f(x, n) for n in numbers], wanted)


def a_write_to_a_cache_by_index_is_undone_after_the_rehearsal(device: str) -> None:
    def program(f):
        cache, at = torch.ones(4, 64, 8, device=device), torch.tensor([3, 9], device=device)
        return f(cache, torch.randn(4, 2, 8, device=device), at), cache

    source = "def f(cache, key, at):\n    cache.index_add_(1, at, key * 2)\n    cache[:, 5] += 1\n    return cache[:, :12].sum(1)\n"
    matches_eager(source, program)
