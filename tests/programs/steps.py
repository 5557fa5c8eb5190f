"""The steps that random programs are made of.

Each leaves whole numbers from -9 to 9, so that every result is exact in every dtype and rounding excuses nothing.
"""

import functools
import re

import torch

import jitfuse

# They give a new tensor.
COMPUTING = [
    "({a} + {b}).clamp(-9, 9)",
    "({a} - {b}.float()).clamp(-9, 9)",
    "({a} * {b}).clamp(-9, 9)",
    "torch.maximum({a}, {b})",
    "torch.where({a} > {b}, {a}, {c})",
    "{a}.masked_fill({b} < 1, n)",
    "({a}.abs().int() - {a}.size({axis})).clamp(-9, 9)",
    "({a}.long() ^ {b}.long()) % 7",
    "({a} + torch.arange({a}.size(-1), device={a}.device) % 5).clamp(-9, 9)",
    "({a}.unsqueeze(-1) * torch.tensor([1, n], device={a}.device)).clamp(-9, 9)",
    "torch.ones_like({a})",
    "{a}.clone()",
    "torch.cat([{a}, {b}], {axis})",
    "torch.cat([{a}, -{a}, {c}], {axis})",
    "torch.stack([{a}, {b}], {axis})",
    "{a}.sum({axis}).clamp(-9, 9)",
    "({a} - {a}.sum([{axis}, {other}], keepdim=True).clamp(-9, 9)).clamp(-9, 9)",
    "({a}.sum().clamp(-9, 9) + {b}).clamp(-9, 9)",
    "{a}.float().cumsum({axis}).clamp(-9, 9)",
    "{a}.amax({axis})",
    "({a} - {a}.amin([{axis}, {other}], keepdim=True)).clamp(-9, 9)",
    "{a}.argmax({axis}) % 9",
    "({a} > 3).any({axis}).int()",
    "{a}.roll(n, {axis})",
    "{a}.roll([{count}, {small}], [{axis}, {other}])",
    "{a}.flip({axis})",
    "{a}.tile([{count}, 1])",
    "{a}.triu(n)",
    "torch.constant_pad_nd({a}, [{small}, {count}], n)",
    "torch._C._nn.pad({a}, [1, {small}, {count}, 0], '{border}')",
    "torch._C._nn.pad({a}, [{count}, 1], 'circular')",
    "torch.max_pool2d({a}.float(), [{count}, 2], [2, 1], [1, 0], ceil_mode=True)",
    "({a}.float()[..., :3] @ {b}.float()[..., :3].mT).clamp(-9, 9)",
    "torch.einsum('...i,...i->...', {a}.double()[..., :4], {b}.double()[..., :4]).clamp(-9, 9)",
    "torch.view_as_real(torch.complex({a}.float(), {b}.float()).conj() * complex(2, -1)).clamp(-9, 9)",
    "torch.view_as_complex(torch.stack([{a}.double(), {b}.double()], -1)).square().imag.clamp(-9, 9)",
    "{a}[{b}.long().flatten()[:7] % {a}.size(0) - {a}.size(0)]",
    "{a}[:, {b}.long() % {a}.size(1)]",
    "{a}[{b}.long() % {a}.size(0), {c}.long() % {a}.size(1)]",
    "{a}.index_select({axis}, {b}.long().flatten()[:5] % {a}.size({axis}))",
    "{a}.gather({axis}, {a}.long() % {a}.size({axis}))",
    "torch.nn.functional.one_hot({a}.long() % {count}, {count})",
    "{a}.float().scatter_add({axis}, {a}.long() % {a}.size({axis}), {b}.float().expand_as({a})).clamp(-9, 9)",
    "{a}.scatter_reduce({axis}, {a}.long() % {a}.size({axis}), -{a}, 'amax', include_self=False)",
]

# Long sums of products, which tiles or libraries compute. An offset rounds off what cuDNN's transforms may add.
CONTRACTING = [
    "({a}.float() @ {b}.float().mT) % 19 - 9",
    "({a}.double().mT @ {b}.double()) % 19 - 9",
    "({a}.float() @ {b}.float()) % 19 - 9",
    "({a}.sign().half()[..., :40] @ {b}.sign().half()[..., :40].mT).clamp(-9, 9)",
    "({a}.sign().bfloat16()[..., :40, :].mT @ {b}.sign().bfloat16()[..., :40, :]).clamp(-9, 9)",
    "torch.nn.functional.linear({a}.float(), {b}.float().flatten(0, -2)[:24], {c}.float().sum() % 3) % 19 - 9",
    "torch.addmm({c}.float().sum() % 3, {a}.float().flatten(0, -2), {b}.float().flatten(0, -2)[:20].t()) % 19 - 9",
    "({a}.float() @ {b}.float().flatten(0, -2)[0]) % 19 - 9",
    "torch.einsum('bij,cij->cb', {a}.float(), {b}.float()) % 19 - 9",
    "torch.einsum('bij,ckj->kbci', {a}.float(), {b}.float()[:, :5]) % 19 - 9",
    "({a}.float() @ {b}.float().mT).sum({axis}) % 19 - 9",
    "({a}.float() @ {b}.float().mT).amax({axis}) % 19 - 9",
    "({a}.float() * 2).index_add(0, {c}.long().flatten()[:1].expand({a}.size(0)) % {a}.size(0), "
    "{a}.float() @ ({b}.float().mT @ {b}.float() % 5)) % 19 - 9",
    "({c}.float().flatten() * 2).index_put([({a}[..., :1] + {b}[..., :1].mT).long() % {c}.numel()], "
    "{a}.float() @ {b}.float().mT, True) % 19 - 9",
    "(torch.conv1d({a}.double(), {b}.double()[..., :3], None, {count} - 1, 1) + 2**20).float() % 19 - 9",
    "(torch.conv1d({a}.double(), {b}.double().flatten(0, -3)[0, :, None, :4], groups={a}.size(-2))"
    " + 2**20).float() % 19 - 9",
    "(torch.conv2d({a}.double(), {b}.double()[None, :, :3, :2].repeat(5, 1, 1, 1), padding=1)"
    " + 2**20).float() % 19 - 9",
    "(torch.conv1d({a}.double(), {b}.double().flatten(0, -3)[0, :, None, :3].repeat(2, 1, 1), None, 2, {count}, 1, "
    "{a}.size(-2)) + 2**20).float() % 19 - 9",
    "({a}.double().flatten(0, -2)[:5].repeat(1, 70) @ {b}.double().flatten(0, -2)[:6].repeat(1, 70).t())"
    ".float() % 19 - 9",
    "({a}.float() @ {b}.float().mT) % 5 * (({a}.float() @ {c}.float().mT) % 3) - ({c}.float() @ {b}.float().mT) % 7",
]

# Their sizes depend on data or on `n`, or ATen computes them inside the plan.
SELECTING = [
    "{a}[{a} > {small}]",
    "{a}[{a}.unsqueeze(-1).flatten(1).amax(1) > 3]",
    "{a}.nonzero() % 9",
    "{a}.masked_select({b} != 0)",
    "{a}.masked_scatter({b} > 0, -{a})",
    "{a}.repeat_interleave({b}.long().flatten()[:1].expand({a}.size(0)) % 3, dim=0)",
    "{a}.sort({axis})[0]",
    "{a}.sort(stable=True, dim={axis})[1] % 9",
    "{a}.topk(n, {axis})[0]",
    "{a}.cummax({axis})[0]",
    "torch.constant_pad_nd({a}, [n, {small} - n], 2)",
    "torch._C._nn.pad({a}, [{small}, n], '{border}')",
    "({a} + int({b}.flatten()[0])).clamp(-9, 9)",
    "torch.triu_indices({a}.size(0), {a}.size(-1), n, device={a}.device) % 9",
]

# They may share memory with `a`.
VIEWING = [
    "{a}.to(torch.{dtype})",
    "{a}.contiguous()",
    "{a}.detach()",
    "{a}.transpose({axis}, {other})",
    "{a}.unsqueeze({axis})",
    "{a}.squeeze({axis})",
    "{a}.select({axis}, {small})",
    "{a}.select({axis}, n)",
    "{a}[{small}:]",
    "{a}[..., :n]",
    "{a}[..., {small}::2]",
    "{a}[:, 1:-1]",
    "{a}.diagonal({small}, {axis}, {other})",
    "{a}.narrow({axis}, 0, ({a}.size({axis}) + 1) // 2)",
    "{a}.chunk({count}, {axis})[-1]",
    "{a}.split({count}, {axis})[0]",
    "{a}.unbind({axis})[-1]",
    "{a}.reshape(-1)",
    "{a}.reshape({count}, -1)",
    "{a}.reshape(-1, {a}.size({axis}))",
    "{a}.view({a}.size(0), -1)",
    "{a}.reshape({b}.shape)",
    "{a}.flatten({axis})",
    "{a}.unflatten({axis}, [-1, {count}])",
]

# They show an element more than once, so that what eager's writes to them do is undefined.
REPEATING = [
    "{a}.expand_as({b})",
    "{a}.unsqueeze(0).expand([{count}] + list({a}.shape))",
    "{a}.unfold({axis}, {count}, 2)",
]

# They write to `a`. An operand is never a view of it, except where that is well defined.
WRITING = [
    "{a}.add_({b}.to({a}.dtype, copy=True)).clamp_(-9, 9)",
    "{a}.mul_({a}).clamp_(-9, 9)",
    "{a}.neg_()",
    "{a}.copy_({b}.clone())",
    "{a}.copy_({a}.flip({axis}))",
    "{a}.sub_({a}.amax({axis}, keepdim=True)).clamp_(-9, 9)",
    "{a}.select({axis}, n).fill_({small})",
    "{a}.select({axis}, 0).copy_({a}.select({axis}, -1))",
    "{a}.select({axis}, {small}).copy_({a}.sum({axis}).clamp(-9, 9))",
    "{a}[1:].copy_({a}[:-1].clone())",
    "{a}[..., n:].abs_()",
    "{a}[..., ::2].neg_()",
    "{a}[..., 1::2].copy_({a}[..., :-1:2])",
    "{a}.masked_fill_({b} > 2, n)",
    "{a}.index_put_([{a} < {small}], {b}.to({a}.dtype).amax())",
    "{a}.index_fill_({axis}, {b}.long().flatten()[:3] % {a}.size({axis}), n)",
    "{a}.index_copy_({axis}, torch.arange({a}.size({axis}), device={a}.device).roll(1), {a}.abs())",
    "{a}.index_add_(0, {b}.long().flatten()[:2].repeat(2)[:2] % {a}.size(0), -{a}[:2]).clamp_(-9, 9)",
    "torch.minimum({a}, {b}.to({a}.dtype, copy=True), out={a})",
]

# Their results are undefined or random, or other operands than these are an assertion on a GPU. PyTorch's own choice
# among the overloads of `to` can crash.
LEFT_OUT = "empty|binary_cross_entropy|dropout|warn|rand|bernoulli|::normal$|::to$"
# These need operands that belong together, or are among the steps above.
LEFT_OUT += "|transformer|multi_head|nested|padded|multinomial|cudnn|lstm|gru|rnn|grid|_aa$|::(linalg_)?(det|inv|solve)"
LEFT_OUT += "|::(arg)?sort|topk|argwhere|::nonzero|masked_s"


def argument_for(formal, operands, cast):
    """Text for an argument that has no default, or None. Tensors are never 0, whose sign could go either way."""

    def tensor():
        return f"({{{next(operands)}}}.{cast}() * 0.5 + 0.25)"

    kind = str(formal.real_type)
    if kind == "Tensor":
        return tensor()
    if kind == "List[Tensor]":
        return f"[{tensor()}, {tensor()}]"
    if "dim" in formal.name and "int" in kind:
        return "[{axis}]" if "List" in kind else "{other}" if formal.name.endswith("1") else "{axis}"
    if kind.startswith("Optional") and kind != "Optional[number]":
        return "None"
    return {
        "int": "{count}",
        "List[int]": "[{count}, 2]",
        "number": "{count}",
        "Optional[number]": "{small}",
        "float": "0.5",
        "bool": "False",
    }.get(kind)


@functools.cache
def table_steps():
    """A step for each overload in jitfuse's table that takes tensors first and gives tensors.

    The result is scaled by a number that no rational result ties with, and rounded. Only pointwise operators are also
    tried in float32, since the others have so many distinct results that one would lie at a tie.
    """
    steps = []
    for name in jitfuse._C.lowered_operators():
        base, _, overload = name.partition(".")
        for schema in torch._C._jit_get_schemas_for_operator(base):
            if schema.overload_name != overload or schema.is_mutable or not base.startswith("aten::"):
                continue
            if name in ("aten::where", "aten::repeat_interleave.Tensor", "aten::repeat_interleave.self_Tensor"):
                continue
            if re.search(LEFT_OUT, base) or "Tensor" not in str(schema.arguments[0].type):
                continue
            returned = [str(result.type) for result in schema.returns]
            if returned[0] not in ("Tensor", "List[Tensor]"):
                continue
            short = base.removeprefix("aten::")
            tags = getattr(getattr(torch.ops.aten, short), overload or "default").tags
            for cast in ("float", "double") if torch.Tag.pointwise in tags else ("double",):
                operands = iter("abc" * 3)
                needed = [formal for formal in schema.arguments if not formal.has_default_value()]
                texts = [argument_for(formal, operands, cast) for formal in needed]
                if None in texts:
                    continue
                given = [f"{f.name}={text}" if f.kwarg_only else text for f, text in zip(needed, texts, strict=True)]
                call = f"torch.ops.aten.{short}({', '.join(given)})" + ("" if returned == ["Tensor"] else "[-1]")
                steps.append(f"({call}.nan_to_num() * 3.7137291 + 0.1318).round().clamp(-9, 9)")
    return steps
