"""Seeded random programs, each called with changing shapes and strides so that a missing guard shows.

Values are small whole numbers, so that every result is exact and rounding excuses nothing.
`--programs N` tries more of them.
"""

import random

import pytest
import torch

import jitfuse
from harness import DEVICE, Program, counting, describe

STEPS = [
    "{a} + {b}",
    "{a} - {b}.float()",
    "({a} * {b}).clamp(-9, 9)",
    "torch.maximum({a}, {b})",
    "torch.where({a} > {b}, {a}, {c})",
    "{a}.masked_fill({b} < 1, n)",
    "{a}.abs() - {a}.size({axis})",
    "{a}.to(torch.{dtype})",
    "{a} + torch.arange({a}.size(-1), device={a}.device)",
    "torch.ones_like({a})",
    "{a}.clone()",
    "{a}.contiguous()",
    "{a}.transpose({axis}, {other})",
    "{a}.unsqueeze({axis})",
    "{a}.squeeze({axis})",
    "{a}.select({axis}, {small})",
    "{a}.select({axis}, n)",
    "{a}[{small}:]",
    "{a}[..., :n]",
    "{a}[..., {small}::2]",
    "{a}[:, 1:-1]",
    "{a}.narrow({axis}, 0, ({a}.size({axis}) + 1) // 2)",
    "{a}.chunk({count}, {axis})[-1]",
    "{a}.split({count}, {axis})[0]",
    "{a}.unbind({axis})[-1]",
    "{a}.expand_as({b})",
    "{a}.unsqueeze(0).expand([{count}] + list({a}.shape))",
    "{a}.reshape(-1)",
    "{a}.reshape({count}, -1)",
    "{a}.reshape(-1, {a}.size({axis}))",
    "{a}.view({a}.size(0), -1)",
    "{a}.reshape({b}.shape)",
    "{a}.flatten({axis})",
    "{a}.unflatten({axis}, [-1, {count}])",
    "torch.cat([{a}, {b}], {axis})",
    "torch.cat([{a}, -{a}, {c}], {axis})",
    "torch.stack([{a}, {b}], {axis})",
    "{a}.clamp(-9, 9).sum({axis}).clamp(-9, 9)",
    "{a} - {a}.clamp(-9, 9).sum([{axis}, {other}], keepdim=True).clamp(-9, 9)",
    "{a}.clamp(-9, 9).sum().clamp(-9, 9) + {b}",
    "{a}.clamp(-9, 9).cumsum({axis}).clamp(-9, 9)",
    "{a}.amax({axis})",
    "{a} - {a}.amin([{axis}, {other}], keepdim=True)",
    "{a}.argmax({axis})",
    "torch.add(*{a}.min({axis}, keepdim=True))",
    "({a} > 3).any({axis}).int()",
    "{a}.roll(n, {axis})",
    "{a}.roll([{count}, {small}], [{axis}, {other}])",
    "{a}.roll({count})",
    "{a}.flip({axis})",
    "{a}.tile([{count}, 1])",
    "{a}.repeat([{count}] * {a}.dim())",
    "{a}.tril({small})",
    "{a}.triu(n)",
    "{a}.unfold({axis}, {count}, 2)",
    "torch.constant_pad_nd({a}, [{small}, {count}], n)",
    "torch.nn.functional.pad({a}, [1, {small}, {count}, 0], '{border}')",
    "torch.nn.functional.pad({a}, [{count}, {small}], '{border}')",
    "torch.nn.functional.pad({a}, [{count}, 1], 'circular')",
    "torch.max_pool2d({a}.float(), [{count}, 2], [2, 1], [1, 0], ceil_mode=True)",
    "torch.pixel_unshuffle({a}, 2)",
]


def random_tensor(rng, shape, dtype):
    """Permuted, stepped, offset or expanded, each now and then."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    steps = [rng.choice([1] * 7 + [2]) for _ in shape]
    skips = [rng.choice([0] * 7 + [1]) for _ in shape]
    whole = torch.randint(-4, 5, [shape[i] * steps[i] + skips[i] for i in order]).to(DEVICE, dtype)
    tensor = whole.permute([order.index(i) for i in range(len(shape))])
    tensor = tensor[tuple(slice(skip, None, step) for skip, step in zip(skips, steps, strict=True))]
    return tensor[:1].expand(shape) if rng.random() < 0.1 and shape[0] > 0 else tensor


def random_call(rng, rank, kept, dtypes, sizes):
    shape = [rng.choice(sizes) for _ in range(rank)]
    other = [size if keep else 1 for size, keep in zip(shape, kept, strict=True)]
    return random_tensor(rng, shape, dtypes[0]), random_tensor(rng, other, dtypes[1]), rng.randint(-1, 2)


def random_program(rng, arguments):
    """Keeps the steps that eager accepts for `arguments`."""
    scope = {"torch": torch, "v0": arguments[0], "v1": arguments[1], "n": arguments[2]}
    names, lines = ["v0", "v1"], []
    for _ in range(rng.randint(8, 50)):
        text = rng.choice(STEPS).format(
            **{key: rng.choice(names[-3:] if key == "a" else names) for key in "abc"},
            **{key: rng.randint(-3, 2) for key in ("axis", "other")},
            small=rng.randint(-1, 1),
            count=rng.randint(2, 4),
            border=rng.choice(["reflect", "replicate"]),
            dtype=rng.choice(["int32", "int64", "float32", "float64"]),
        )
        try:
            value = eval(text, scope)
        except (RuntimeError, IndexError):
            continue
        if 0 < value.numel() <= 200_000 and value.dim() <= 5:
            names.append(f"v{len(names)}")
            scope[names[-1]] = value
            lines.append(f"    {names[-1]} = {text}\n")
    results = ", ".join([f"{names[-1]} - 1", *rng.sample(names, 2)])
    return Program(f"def f(v0, v1, n: int):\n{''.join(lines)}    return {results}\n")


def interpreted(scripted, arguments):
    """TorchScript's own passes merge and drop operators, so its interpreter is the reference."""
    with jitfuse.enabled():
        jitfuse.disable()
        try:
            return scripted(*arguments)
        except RuntimeError:
            return None


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--programs")))


def test_random_program(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rank = rng.randint(1, 4)
    kept = [rng.random() < 0.7 for _ in range(rank)]
    dtypes = [rng.choice([torch.float32, torch.float64, torch.int32]) for _ in range(2)]
    large = {1: [1000, 2048, 4099], 2: [3, 4, 64, 101], 3: [2, 3, 16, 24], 4: [2, 4, 8, 9]}[rank]
    first = random_call(rng, rank, kept, dtypes, large if seed % 2 else [2, 3, 4, 6])
    program = random_program(rng, first)
    program.scripted(*first)
    later = [random_call(rng, rank, kept, dtypes, [0] * (i == 5) + [1, 2, 2, 3, 4, 4, 6, 8, 12]) for i in range(8)]
    for arguments in (first, *later):
        context = f"{program.source}{[(t.shape, t.stride()) for t in arguments[:2]]}, n = {arguments[2]}"
        want = interpreted(program.scripted, arguments)
        if want is None:
            with pytest.raises(RuntimeError, match="<--- HERE"):
                program.scripted(*arguments)
            continue
        with counting() as counted:
            got = program.scripted(*arguments)
        assert counted["fallbacks"] == 0, context
        assert counted["launches"] > 0 or want[0].numel() == 0, context
        assert describe(got, arguments) == describe(want, arguments), context
        assert all(map(torch.equal, got, want)), context
