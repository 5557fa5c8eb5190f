"""Each derivative at its kinks, at the infinities and on constant rows, to second order.

Whether zero times infinity arises depends on how a formula is written, so any number will do where eager has NaN.
"""

import math
import re

import pytest
import torch

import jitfuse
from gradients import derivatives, leaves_of
from harness import DEVICE, expression

INF = math.inf
POINTS = [0.0, 1.0, -1.0, 0.5, -0.5, 3.0, -3.0, 6.0, 2.0, 20.0, 800.0, -800.0, INF, -INF]
PAIRED = [0.0, 1.0, -1.0, 0.5, 2.0, 900.0, INF, -INF]
ROWS = [
    [0, 0, 0, 0, 0, 0],
    [1, 1, 1, 1, 1, 1],
    [1000.125] * 6,
    [-0.25] * 6,
    [2, 2, -2, 1, 0, 0],
    [0, 3, 1, 3, 1, 5],
    [-INF, 0, 1, 2, 2, -1],
    [INF, 0, 1, 2, 2, -1],
    [-INF] * 6,
    [INF, INF, -INF, 1, 0, 3],
]

OF_ONE = """
    F.relu(a); F.relu6(a); F.hardtanh(a); F.hardswish(a); F.leaky_relu(a, 0.1); F.hardshrink(a)
    F.softshrink(a); F.threshold(a, 1.0, 2.0); F.elu(a); F.celu(a, 2.0); F.selu(a); F.silu(a); F.softplus(a)
    F.logsigmoid(a); a.sigmoid(); a.tanh(); F.mish(a); F.gelu(a); F.gelu(a, approximate='tanh'); F.softplus(a, 2.0, 1.0)
    a.abs(); a.sinc(); a.logit(); a.logit(0.5); a.sqrt(); a.rsqrt(); a.reciprocal(); a.square(); F.softsign(a)
    a.clamp(-1.0, 3.0); a.clamp_min(0.0); a.clamp_max(0.5); a.sign(); a.round(); a.frac(); a.nan_to_num(); a.sgn()
    a ** 0.0; a ** 0.5; a ** -0.5; a ** 1.0; a ** 2.0; a ** 3.0; a ** -1.0; a ** -2.0; a ** 2.5; 0.0 ** a; 2.0 ** a
    a.exp(); a.exp2(); a.expm1(); a.log(); a.log2(); a.log10(); a.log1p(); a.erf(); a.erfc(); a.erfinv()
    a.sin(); a.cos(); a.tan(); a.asin(); a.acos(); a.atan(); a.sinh(); a.cosh(); a.asinh(); a.acosh(); a.atanh()
    S.entr(a); S.ndtr(a); S.log_ndtr(a / 32); S.ndtri(a); S.erfcx(a); S.i0(a); S.i0e(a); S.i1(a); S.i1e(a); a.lgamma()
    a.digamma(); a % 2.0; a.fmod(2.0); a.xlogy(2.0); F.tanhshrink(a); a.copysign(-1.0); a.round(decimals=1); a / 0.0
"""
OF_TWO = """
    a.maximum(b); a.minimum(b); a.fmax(b); a.fmin(b); a.clamp_min(b); a.clamp_max(b); a.clamp(b, b + 1); a * b
    a.pow(b); a.xlogy(b); S.xlog1py(a, b); a.atan2(b); a.logaddexp(b); a.logaddexp2(b); a.copysign(b); a / b
    a.hypot(b); a.fmod(b); a.remainder(b); a.lerp(b, 0.25); a.lerp(b, 1.0); a.lerp(a * 2, b); a.addcmul(a, b)
    a.addcdiv(a, b); a.ldexp(b); torch.where(a > b, a, b); a.add(b, alpha=0.0); F.prelu(a[None], b)
    a.addr(b, b, beta=0.0); F.l1_loss(a, b, NONE); F.mse_loss(a, b, NONE); F.smooth_l1_loss(a, b, NONE)
    F.huber_loss(a, b, NONE); F.smooth_l1_loss(a, b, NONE, beta=0.0); F.soft_margin_loss(a, b.detach(), NONE)
    F.kl_div(a, b, NONE)
    F.binary_cross_entropy_with_logits(a, b, NONE); F.binary_cross_entropy(a.clamp(0, 1), b.clamp(0, 1), NONE)
    F.poisson_nll_loss(a, b, NONE); F.poisson_nll_loss(a, b, False, True, NONE); F.kl_div(a, b, NONE, log_target=True)
    F.margin_ranking_loss(a, b, torch.ones_like(a), NONE); F.hinge_embedding_loss(a, b.detach().sign(), NONE)
    F.glu(torch.stack([a, b]), 0); torch.complex(a, b).abs(); torch.complex(a, b).angle(); torch.polar(a, b).real
"""
OF_ROWS = """
    a.amax(1); a.amin(1); a.max(1)[0]; a.prod(1); a.cumsum(1); a.mean(1); a.nansum(1); a.nanmean(1); a.logsumexp(1)
    a.norm(2, 1); a.norm(1, 1); a.norm(3, 1); a.norm(0.5, 1); a.norm(float('inf'), 1); a.norm(-1, 1); F.normalize(a)
    a.var(1); a.std(1); torch.var_mean(a, 1)[1]; torch.std_mean(a, 1)[0]; a.var(1, correction=6); a.std(1, correction=7)
    a.softmax(1); a.log_softmax(1); F.layer_norm(a, [6]); torch.rms_norm(a, [6]); F.group_norm(a[:, None], 1)
    F.instance_norm(a[None]); F.batch_norm(a[None], None, None, training=True); F.cosine_similarity(a, a.detach() + 1)
    F.pairwise_distance(a, a.detach(), eps=0.0); F.max_pool1d(a, 2)
    F.avg_pool1d(a, 2); F.cross_entropy(a, torch.full([a.size(0)], 2, device=a.device), NONE); a.diff()
    F.cross_entropy(a, torch.full([a.size(0)], 2, device=a.device), NONE, label_smoothing=0.1)
    F.cross_entropy(a, torch.full_like(a, 0.25), NONE)
"""
ONCE_DIFFERENTIABLE = """
    F.hardsigmoid(a); torch.cdist(a[:, None], a[:, None].detach()); F.multi_margin_loss(a, a[:, 0].long() * 0)
"""


def spelled_out(text):
    return (
        text.replace("F.", "torch.nn.functional.").replace("S.", "torch.special.").replace("NONE", "reduction='none'")
    )


def differences(text, got, want):
    """`got` and `want` have the result and each derivative."""
    for order, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if ours is None or theirs is None:
            if (ours is None) != (theirs is None):
                yield f"{text}: order {order} is {'missing' if ours is None else 'None in eager'}"
            continue
        counts = theirs.isfinite() if order == 2 else ~theirs.isnan()
        counts &= ~want[0].isnan() if want[0].shape == theirs.shape else True
        wrong = counts & ~torch.isclose(ours, theirs, rtol=1e-6, atol=1e-7)
        if wrong.any():
            at = wrong.nonzero()[:6].tolist()
            yield f"{text}: order {order} at {at} gives {ours[wrong][:6].tolist()}, not {theirs[wrong][:6].tolist()}"


def assert_all_match(line, **operands):
    """The expressions of a line share a program, in which each has operands of its own."""
    texts = line.strip().split("; ")
    names = [f"{name}{at}" for at in range(len(texts)) for name in operands]
    lines = [re.sub(r"\b([ab])\b", rf"\g<1>{at}", spelled_out(text)) for at, text in enumerate(texts)]
    order = 1 if line.strip() == ONCE_DIFFERENTIABLE.strip() else 2
    program = expression(f"[{', '.join(lines)}]", ", ".join(names))

    def passes(function):
        leaves = leaves_of([each.clone() for _ in texts for each in operands.values()])
        results = function(*leaves)
        each_leaf = [result for result in results for _ in operands]
        return zip(each_leaf, *(found for found, _ in derivatives(results, leaves, order)), strict=False)

    labels = [f"{text} by {name}" for text in texts for name in operands]
    compared = zip(labels, passes(program.scripted), passes(program.eager), strict=True)
    found = [each for three in compared for each in differences(*three)]
    assert not found, "\n".join(found)
    assert jitfuse.counters()["launches"] > 0


def doubles(values):
    return torch.tensor(values, dtype=torch.float64, device=DEVICE)


def lines_of(table):
    return [pytest.param(line, id=line.split(";")[0].strip()[:30]) for line in table.strip().splitlines()]


@pytest.mark.parametrize("line", lines_of(OF_ONE))
def test_of_one_operand(line):
    assert_all_match(line, a=doubles(POINTS))


@pytest.mark.parametrize("line", lines_of(OF_TWO))
def test_of_two_operands(line):
    a, b = torch.cartesian_prod(doubles(PAIRED), doubles(PAIRED)).t().contiguous()
    assert_all_match(line, a=a, b=b)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("line", lines_of(OF_ROWS) + lines_of(ONCE_DIFFERENTIABLE))
def test_of_rows(line):
    assert_all_match(line, a=doubles(ROWS))


@pytest.mark.parametrize("length", [6, 1000, 70001])
@pytest.mark.parametrize(
    "text", ["F.layer_norm(x, [x.size(1)])", "F.group_norm(x[:, None], 1)", "x.var(1)", "x.std(1)"]
)
def test_a_constant_row_has_no_spread(text, length):
    x = torch.tensor([[1000.1], [-0.3], [12345.678]], device=DEVICE).repeat(1, length)
    assert not expression(spelled_out(text)).scripted(x).any()
    assert jitfuse.counters()["launches"] > 0
