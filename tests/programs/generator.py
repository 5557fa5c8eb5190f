"""Makes a program and its calls from a seed. All of it happens on the CPU, so a seed means the same anywhere."""

import dataclasses
import random
import re

import torch

from harness import copier
from programs.steps import COMPUTING, CONTRACTING, REPEATING, SELECTING, VIEWING, WRITING, table_steps

DTYPES = ["int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
INPUTS = ("v0", "v1", "v2")
MOST_ELEMENTS = 50_000


@dataclasses.dataclass(frozen=True)
class Sketch:
    steps: tuple  # each a name and the expression for it
    results: tuple
    calls: tuple

    def source(self):
        lines = [f"{name} = {text}" for name, text in self.steps] + [f"return [{', '.join(self.results)}]"]
        return f"def f({', '.join(INPUTS)}, n: int):\n" + "".join(f"    {line}\n" for line in lines)

    def eager(self):
        scope = {"torch": torch}
        exec(self.source(), scope)
        return scope["f"]

    def __str__(self):
        calls = [[(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in call[:-1]] for call in self.calls]
        return self.source() + "".join(f"{call}, n = {own[-1]}\n" for call, own in zip(calls, self.calls, strict=True))


def random_tensor(rng, shape, dtype, may_repeat=False):
    """Permuted, stepped, offset or expanded, each now and then."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    steps = [rng.choice([1] * 7 + [2]) for _ in shape]
    skips = [rng.choice([0] * 7 + [1]) for _ in shape]
    whole = torch.randint(-4, 5, [shape[i] * steps[i] + skips[i] for i in order]).to(dtype)
    tensor = whole.permute([order.index(i) for i in range(len(shape))])
    tensor = tensor[tuple(slice(skip, None, step) for skip, step in zip(skips, steps, strict=True))]
    return tensor[:1].expand(shape) if may_repeat and rng.random() < 0.2 and shape[0] > 0 else tensor


def random_call(rng, kept, dtypes, sizes):
    """`v1` broadcasts to `v0`, and `v2` is now and then a part of `v0`."""
    shape = [rng.choice(sizes) for _ in kept]
    other = [size if keep else 1 for size, keep in zip(shape, kept, strict=True)]
    first = random_tensor(rng, shape, dtypes[0])
    third = first[: shape[0]] if rng.random() < 0.05 else random_tensor(rng, shape, dtypes[2])
    return first, random_tensor(rng, other, dtypes[1], may_repeat=True), third, rng.randint(-1, 2)


def copies_on(device, call):
    return [*map(copier(device), call[:-1]), call[-1]]


def random_steps(rng, call, dtype_names, special, weight=20, most=40):
    """Keeps the steps that eager accepts for `call`. The `special` family is drawn beside the common ones."""
    scope = {"torch": torch, **dict(zip((*INPUTS, "n"), copies_on("cpu", call), strict=True))}
    names, read_only, steps = list(INPUTS), {"v1"}, []
    wanted = rng.randint(5, most)
    while len(steps) < wanted:
        family = rng.choices([COMPUTING, special, VIEWING, REPEATING, WRITING], [30, weight, 28, 2, 20])[0]
        operands = {key: rng.choice(names[-3:] if key == "a" and rng.random() < 0.8 else names) for key in "abc"}
        if family is WRITING and operands["a"] in read_only:
            continue
        text = rng.choice(family).format(
            **operands,
            **{key: rng.randint(-2, 2) for key in ("axis", "other")},
            small=rng.randint(-1, 1),
            count=rng.randint(2, 4),
            border=rng.choice(["reflect", "replicate"]),
            dtype=rng.choice(dtype_names),
        )
        try:
            torch.jit.CompilationUnit(f"def f({', '.join(names)}, n: int):\n    return {text}\n")
            value = eval(text, scope)
        except (RuntimeError, IndexError, ValueError):
            continue
        if not (0 < value.numel() <= MOST_ELEMENTS and value.dim() <= 5):
            continue
        name = f"v{len(names)}"
        if family is REPEATING or (family is VIEWING and operands["a"] in read_only):
            read_only.add(name)
        scope[name] = value
        names.append(name)
        steps.append((name, text))
    return steps


def with_work(sketch):
    """Views of the inputs alone need no kernel, so a program that gives only those gets a copy of one too."""
    *given, number = copies_on("cpu", sketch.calls[0])
    inputs = {t.untyped_storage()._cdata for t in given}
    if any(t.untyped_storage()._cdata not in inputs for t in sketch.eager()(*given, number)):
        return sketch
    name = f"v{len(INPUTS) + len(sketch.steps)}"
    steps = (*sketch.steps, (name, f"{sketch.results[0]}.clone()"))
    return dataclasses.replace(sketch, steps=steps, results=(*sketch.results, name))


def later_calls(rng, sketch, kept, dtypes, sizes=(1, 2, 3, 4, 4, 6, 8)):
    """Two that eager accepts, if chance finds them, and one that it refuses."""
    eager, accepted, refused = sketch.eager(), [], []
    for attempt in range(16):
        call = random_call(rng, kept, dtypes, [0] * (rng.random() < 0.1) + list(sizes))
        if attempt >= 12:  # only the strides and the number change
            call = (*(random_tensor(rng, t.shape, t.dtype) for t in sketch.calls[0][:-1]), rng.randint(-1, 2))
        try:
            eager(*copies_on("cpu", call))
            accepted.append(call)
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
            # A GPU divides by zero without an error, and a bad index is then an assertion.
            if not re.search("ZeroDivision|[Ii]ndex", str(error)):
                refused.append(call)
        if len(accepted) == 2:
            break
    return accepted + refused[:1]


def sketch_of(rng, steps, call):
    names = [name for name, _ in steps]
    return with_work(Sketch(tuple(steps), (names[-1], *rng.sample(names, 2)), (call,)))


def random_sketch(seed, dtype_names=DTYPES):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rank = rng.randint(1, 4)
    kept = [rng.random() < 0.7 for _ in range(rank)]
    dtypes = [getattr(torch, rng.choice(dtype_names)) for _ in INPUTS]
    large = {1: [100, 128, 203], 2: [3, 4, 32, 45], 3: [2, 3, 8, 12], 4: [2, 3, 4, 5]}[rank]
    first = random_call(rng, kept, dtypes, large if seed % 3 == 0 else [2, 3, 4, 6])
    steps = random_steps(rng, first, dtype_names, SELECTING if seed % 5 == 4 else table_steps())
    sketch = sketch_of(rng, steps, first)
    return dataclasses.replace(sketch, calls=(first, *later_calls(rng, sketch, kept, dtypes)))


def contracting_sketch(seed, dtype_names=DTYPES):
    """One with matmuls and convolutions among its steps, and with axes that are long enough for tiles."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    kept, sizes = [True] * rng.randint(2, 3), (2, 3, 17, 24, 24, 32)
    dtypes = [getattr(torch, rng.choice(dtype_names)) for _ in INPUTS]
    first = random_call(rng, kept, dtypes, sizes)
    sketch = sketch_of(rng, random_steps(rng, first, dtype_names, CONTRACTING, weight=150, most=10), first)
    return dataclasses.replace(sketch, calls=(first, *later_calls(rng, sketch, kept, dtypes, (1, *sizes))))
