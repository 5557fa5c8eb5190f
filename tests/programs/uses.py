"""Makes from a seed a small layer, and a way to train with it. Both sides of a comparison replay the same choices."""

import contextlib
import random

import torch
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from gradients import weights_like
from harness import DEVICE, Program, deterministic, unfused

SEEDS_PER_LAYER = 8  # which share its kernels

STEPS = """
    {a}.sin(); {a}.tanh(); {a}.sigmoid(); {a}.tanh().exp(); {a}.relu(); torch.ops.aten.gelu({a}); {a}.square() / 4
    {a}.abs(); {a}.softmax(1); {a}.log_softmax(0); torch.layer_norm({a}, [{a}.size(1)]); {a}.cumsum(1) / 3; {a}.detach()
    {a}.flip([0]); {a}.clone(); {a} * 1.0; {a} + 2; {a}.t().t(); {a}[:1].expand_as({a}); {a}.clamp(-0.5, 0.7)
    ({a} * 1.5).relu_(); ({a} + 1).mul_({b}); ({a} - {b}).sigmoid_(); {a} + {b}; {a} * {b}; {a} - {b}; {a} * {b}.cos()
    {a} / ({b} * {b} + 1); {a}.maximum({b} + 0.1); torch.where({a} > 0.1, {a}, {b}); {a} - {b}.mean(0)
    {a} * {b}.sum() / 9; {a} + {b}.amax(1, True); ({a} @ {b}.t()).tanh() @ {b}
    torch.cat([{a}[:1], {b}[1:]]); {a} * ({b} > 0.1)
"""


def random_layer(seed):
    """Its last result is a dropout of its last tensor, which nothing else uses."""
    rng, names, lines = random.Random(seed), ["x", "y", "z"], []
    steps = [each.strip() for line in STEPS.strip().splitlines() for each in line.split(";")]

    def step():
        return rng.choice(steps).format(a=rng.choice(names[-3:]), b=rng.choice(names))

    for _ in range(rng.randint(2, 7)):
        name = f"v{len(names)}"
        lines.append(f"{name} = {step()}")
        names.append(name)
        if rng.random() < 0.15:
            lines += ["for _ in range(n):", f"    {name} = {name} + 0.1 * ({step()}).sin()"]
        elif rng.random() < 0.1:
            lines += ["if n > 1:", f"    {name} = {step()}"]
    dropout = rng.choice(["noise * 2", "torch.dropout(noise, 0.5, True)"])
    lines.append(f"return {names[-1]} * 0.5, {rng.choice(names[3:])}, {rng.choice(names)}, {dropout}")
    return Program("def f(x, y, z, noise, n: int):\n" + "".join(f"    {line}\n" for line in lines))


def saves_first_argument(function):
    """If eager does, an in-place residual is the user's fault, and under hooks it goes unnoticed."""
    given, saved = [torch.ones(4, 6, requires_grad=True) for _ in range(4)], set()
    with saved_tensors_hooks(lambda t: saved.add(t.untyped_storage()._cdata), lambda t: t):
        for turns in range(4):
            function(*given, turns)
    return given[0].untyped_storage()._cdata in saved


def within(context, function):
    def call(*arguments):
        with context():
            return function(*arguments)

    return call


def checkpointed(function, reentrant=False):
    return lambda *arguments: checkpoint(function, *arguments, use_reentrant=reentrant)


WRAPPERS = {
    "plain": lambda f: f,
    "checkpoint": checkpointed,
    "checkpoint without early stop": lambda f: within(lambda: set_checkpoint_early_stop(False), checkpointed(f)),
    "nested checkpoints": lambda f: checkpointed(checkpointed(f)),
    "reentrant checkpoint": lambda f: checkpointed(f, reentrant=True),
    "copying hooks": lambda f: within(lambda: saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t), f),
    "offloading": lambda f: within(save_on_cpu, f),
    "offloaded checkpoint": lambda f: within(save_on_cpu, checkpointed(f)),
}

WRITES = [
    lambda t: t.data.mul_(0.5).add_(1),
    lambda t: setattr(t, "data", t.data * 0.5 + 1),
    lambda t: t.detach().add_(1),
]


class Training:
    """One step of training. `seen` gets all that a user could observe, under names that tell the choices."""

    def __init__(self, seed, layer, form="eager", unsaved=None):
        """`unsaved` says which tensors may be overwritten. Without it they are found, and left alone."""
        self.rng, self.function, self.seen = random.Random(seed), getattr(layer, form), {}
        self.residual = "nothing" if saves_first_argument(layer.eager) else "residual"
        self.leaves, self.results, self.dropped, self.touchable = [], [], [], []
        self.choices, self.is_reentrant, self.hooked = [], False, {}
        torch.manual_seed(seed)
        self.generator = torch.Generator().manual_seed(seed)
        for _ in range(self.rng.choice([1, 1, 2, 3])):
            self.forward()
        self.unsaved = self.find_unsaved() if unsaved is None else unsaved
        self.overwrite(really=unsaved is not None)
        self.backward()

    def choose(self, what, *options):
        self.choices.append(f"{what}: {(choice := self.rng.choice(options))}")
        return choice

    def some(self, items):
        return [each for each in items if self.rng.random() < 0.6] or items[:1]

    def mode(self, of):
        modes = {"usual": contextlib.nullcontext, "off": unfused, "deterministic": deterministic}
        return modes[self.choose(of, *["usual"] * 5, "off", "deterministic")]()

    def hook(self, name, tensor):
        def note(gradient):
            self.hooked.setdefault(name, []).append(None if gradient is None else gradient.detach().clone())
            return None if gradient is None else gradient.tanh()

        if tensor.requires_grad and self.rng.random() < 0.25:
            self.choices.append(f"a hook on {name}")
            tensor.register_hook(note)

    def argument(self, shape):
        kind = self.choose("argument", "leaf", "leaf", "activation", "saved activation", "constant")
        tensor = torch.randn(shape, dtype=torch.float64, generator=self.generator).to(DEVICE)
        if kind != "constant":
            self.leaves.append(tensor.requires_grad_())
            self.hook(f"leaf {len(self.leaves)}", tensor)
        return tensor * 2 if kind == "activation" else tensor.tanh() if kind == "saved activation" else tensor

    def forward(self):
        shape, turns = self.choose("shape", (4, 6), (4, 6), (3, 40)), self.choose("turns", 0, 1, 2, 3)
        given = [self.argument(shape) for _ in range(3)]
        noise = torch.ones(shape, dtype=torch.float64, device=DEVICE, requires_grad=True)
        wrapper = self.choose("wrapper", *["plain"] * 5, "checkpoint", *WRAPPERS)
        around = self.choose("around", "nothing", "nothing", "matmul", self.residual, "second call")

        def block(x, y, z, noise):
            x = x * 1.5 if around == "residual" else x
            *results, dropped = self.function(x, y, z, noise, turns)
            if around == "residual":
                x += results[0]
                results[0] = x.tanh()
            elif around == "matmul":
                results[0] = results[0] * y
            elif around == "second call":
                results[0] = self.function(results[0], z, x, noise.detach(), 3 - turns)[0]
            return *results, dropped

        with self.mode("forward"):
            *results, dropped = WRAPPERS[wrapper](block)(*given, noise)
        self.is_reentrant |= wrapper.startswith("reentrant")
        self.dropped.append((noise, dropped))
        self.touchable += [*given, *results] if wrapper == "plain" else []
        for result in results:
            self.results.append(result)
            self.seen[f"result {len(self.results)}"] = result.detach().clone()
            self.seen[f"result {len(self.results)} is tracked"] = result.requires_grad
            self.hook(f"result {len(self.results)}", result)
        if (between := self.choose("then", "nothing", "nothing", "no_grad", "inference_mode")) != "nothing":
            with getattr(torch, between)():
                self.seen[f"call after result {len(self.results)}"] = self.function(*given, noise, turns + 1)[0]

    def find_unsaved(self):
        """Only the nodes of plain calls are opened, since unpacking from a checkpoint recomputes."""
        saved, visited, pending = set(), set(), [t.grad_fn for t in self.touchable]
        while pending:
            if (node := pending.pop()) is not None and node not in visited:
                visited.add(node)
                pending += [each for each, _ in node.next_functions]
                for name in dir(node):
                    with contextlib.suppress(RuntimeError):
                        if name.startswith("_saved_") and isinstance(value := getattr(node, name), torch.Tensor):
                            saved.add(value.untyped_storage()._cdata)
        return [at for at, t in enumerate(self.touchable) if t.untyped_storage()._cdata not in saved]

    def overwrite(self, really):
        for at in self.unsaved:
            write = self.rng.choice([*WRITES, None, None])
            if really and write and 0 not in self.touchable[at].stride():
                self.choices.append(f"write {WRITES.index(write)} to tensor {at}")
                write(self.touchable[at])

    def loss(self, with_dropout):
        results = self.some([each for each in self.results if each.requires_grad])
        self.choices.append(
            f"loss of {[at for at, each in enumerate(self.results) if any(each is r for r in results)]}"
        )
        results += [dropped for _, dropped in self.dropped] if with_dropout or not results else []
        return sum((each * weights_like(each, 0)).sum() for each in results)

    def backward(self):
        noises = [noise for noise, _ in self.dropped]
        how = "all" if self.is_reentrant else self.choose("backward", "all", "inputs", "twice", "penalty")
        with self.mode("backward"):
            wanted = self.some(self.leaves) or noises
            if how == "twice" and self.leaves:  # the gradient of a noise is its mask, which is not eager's
                self.seen["first pass"] = torch.autograd.grad(self.loss(False), wanted, None, True, allow_unused=True)
            loss = self.loss(True)
            if how == "penalty":
                found = torch.autograd.grad(self.loss(False), wanted, create_graph=True, allow_unused=True)
                loss = loss + sum(each.square().sum() for each in found if each is not None)
            loss.backward(inputs=[*wanted, *noises] if how == "inputs" else None)
        self.seen["gradients"] = [each.grad for each in self.leaves]
        self.seen["hooks"] = self.hooked
        self.seen["masks differ"] = [
            bool((noise.grad != dropped * weights_like(dropped, 0)).any()) for noise, dropped in self.dropped
        ]
