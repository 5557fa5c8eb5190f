"""Softmax, the norm layers and the losses."""

import math
import warnings

import pytest
import torch
from torch import Tensor

import jitfuse
from changing_calls import channels_last, functional, sweep, with_special_values
from harness import (
    DEVICE,
    FLOATS,
    assert_matches_eager,
    assert_same,
    expression,
    fresh_script,
    make,
    run_python,
    statements,
)


@pytest.mark.parametrize(
    "text",
    [
        "F.softmax(x, -1)",
        "F.log_softmax(x, 1)",
        "F.softmin(x, 0)",
        "F.normalize(x)",
        "F.layer_norm(x, x.shape[1:])",
        "F.rms_norm(x, [x.size(-1)])",
        "F.group_norm(x, 2)",
        "F.instance_norm(x)",
        "F.batch_norm(x, None, None, training=True)",
    ],
)
def test_changing_shapes_and_layouts(text):
    sweep(functional(text), make(3, 4, 5), make(2, 4, 9), make(2, 5, 3), make(1, 2, 7), make(0, 4, 3))
    sweep(functional(text), channels_last(make(2, 6, 3, 4)), launches=None)


@pytest.mark.parametrize(
    "text",
    [
        "F.softmax(x, -1), F.log_softmax(x, -1)",
        "F.layer_norm(x, [6], w, b, 1e-3)",
        "F.rms_norm(x * 0.001, [6], w)",
        "F.group_norm(x, 3, w, b)",
        "F.batch_norm(x, b, w.abs(), w, b)",
    ],
)
def test_every_floating_dtype(text):
    calls = [(make(4, 6, 6, dtype=dtype), make(6, dtype=dtype), make(6, dtype=dtype)) for dtype in FLOATS]
    sweep(functional(text, "x, w, b"), *calls)


@pytest.mark.parametrize(
    "text",
    [
        "F.layer_norm(x, [6], None, w)",
        "F.layer_norm(x, [x.size(-1)], w)",
        "F.rms_norm(x, [x.size(-1)], w, 0.5)",
        "F.group_norm(x, 1, w)",
        "F.instance_norm(x, None, None, w, w)",
        "F.instance_norm(x, w, w * w, use_input_stats=False)",
        "F.batch_norm(x, None, None, None, w, True)",
        "F.batch_norm(x, w, w * w)",
    ],
)
def test_the_weights_size_is_guarded(text):
    sizes = [(6, 6), (4, 4), (6, 4), (4, 6)]
    sweep(functional(text, "x, w"), *((make(3, n, n), make(m)) for n, m in sizes))


def test_softmax_of_special_values():
    rows = torch.tensor([[-math.inf] * 3, [-math.inf, 0, 1], [math.inf, 0, 1], [1e4, 1e4, 0]], device=DEVICE)
    sweep(functional("x.softmax(1), x.log_softmax(1)"), rows, with_special_values(50, 3))


def test_softmax_converts_first():
    program = functional("x.softmax(1, torch.float32), torch.special.log_softmax(x, 1, dtype=torch.float64)")
    sweep(program, make(4, 9, dtype=torch.float16), make(4, 9, dtype=torch.int32))
    sweep(functional("torch._softmax(x, 1, False), torch._log_softmax(x, 1, False)"), make(4, 9))


def test_layer_norm_does_not_cancel():
    x = torch.randn(6, 500, device=DEVICE) + 1e4
    program = functional("F.layer_norm(x, [500])")
    torch.testing.assert_close(program.scripted(x), program.eager(x.double()).float(), rtol=0, atol=5e-3)


def test_batch_norm_takes_float32_statistics():
    program = functional("F.batch_norm(x, w, w * w, w, w)", "x, w")
    sweep(program, (make(4, 3, 5, dtype=torch.float16), make(3)), (channels_last(make(2, 3, 4, 5)), make(3)))


def handwritten_layer_norm(x: Tensor, w: Tensor):
    centered = x - x.mean(-1, keepdim=True)
    return centered / torch.sqrt((centered * centered).mean(-1, keepdim=True) + 1e-5) * w


def handwritten_rms_norm(x: Tensor, w: Tensor):
    return x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6).to(x.dtype) * w


def handwritten_softmax(x: Tensor, w: Tensor):
    e = (x * w - (x * w).max(-1, keepdim=True)[0]).exp()
    return e / e.sum(-1).unsqueeze(-1)


def handwritten_group_norm(x: Tensor, w: Tensor):
    groups = x.view(x.size(0), 2, -1)
    variance, mean = torch.var_mean(groups, -1, unbiased=False, keepdim=True)
    return ((groups - mean) * (variance + 1e-5).rsqrt()).view_as(x) * w


@pytest.mark.parametrize(
    "norm", [handwritten_layer_norm, handwritten_rms_norm, handwritten_softmax, handwritten_group_norm]
)
def test_a_handwritten_norm_is_one_kernel_too(norm):
    assert_matches_eager(norm, (make(3, 4, 24), make(24)), (make(5, 6, 16), make(16)))


def test_a_handwritten_group_norm_with_a_changing_count_is_one_kernel():
    def f(x: Tensor, groups: int):
        y = x.view(x.size(0), groups, -1)
        return ((y - y.mean(-1, keepdim=True)) / y.std(-1, keepdim=True)).view(x.shape).relu()

    assert_matches_eager(f, (make(2, 8, 5, 6), 4), (make(3, 12, 7, 7), 3), (make(3, 10, 4, 5), 2))
    assert jitfuse.counters()["plans"] == 1


@pytest.mark.parametrize("layer", [torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d])
def test_running_statistics_are_updated_once(layer):
    eager = torch.nn.Sequential(layer(4, affine=True, track_running_stats=True), torch.nn.Tanh()).to(DEVICE)
    scripted = fresh_script(eager)
    for training in (True, False, True, False):
        with torch.no_grad():
            assert_same(scripted.train(training), eager.train(training), make(3, 4, 5))
        torch.testing.assert_close(dict(scripted.state_dict()), dict(eager.state_dict()))


@pytest.mark.parametrize("text", ["F.cosine_similarity(x, y)", "F.pairwise_distance(x, y, 1.0, keepdim=True)"])
def test_distances(text):
    shapes = [((3, 5), (3, 5)), ((4, 7), (1, 7)), ((4, 7), (4, 1)), ((3, 5), (3, 6))]
    calls = [(make(*a), make(*b)) for a, b in shapes]
    sweep(functional(text, "x, y"), *calls, (make(3, 5) * 0, make(3, 5)), launches=None)


LOSSES = [
    "F.mse_loss(x, y, reduction=how)",
    "F.l1_loss(x, y, reduction=how)",
    "F.smooth_l1_loss(x, y, reduction=how, beta=1.5)",
    "F.huber_loss(x, y, reduction=how, delta=1.5)",
    "F.soft_margin_loss(x, y.sign(), reduction=how)",
    "F.binary_cross_entropy(x.clamp(0, 1), y.sigmoid(), y[:1], reduction=how)",
    "F.binary_cross_entropy_with_logits(x * 30, y.sigmoid(), reduction=how)",
    "F.binary_cross_entropy_with_logits(x, y.sigmoid(), y, reduction=how, pos_weight=y.abs())",
    "F.kl_div(x, y.relu(), reduction=how)",
    "F.kl_div(x, y, reduction=how, log_target=True)",
    "F.poisson_nll_loss(x, y.abs(), full=True, reduction=how)",
    "F.poisson_nll_loss(x.relu(), y.abs(), log_input=False, reduction=how)",
    "F.margin_ranking_loss(x, y, (x * y).sign(), 0.5, reduction=how)",
    "F.hinge_embedding_loss(x, y.sign(), 0.5, reduction=how)",
    "F.cross_entropy(x, y.sigmoid(), reduction=how)",
]


@pytest.mark.filterwarnings("ignore:reduction. .mean. divides")
@pytest.mark.parametrize("text", LOSSES)
@pytest.mark.cuts
def test_loss(text):
    program = functional(text, "x, y, how: str")
    sweep(program, (make(4, 6), make(4, 6), "none"), (make(3, 5), make(3, 5), "none"))
    calls = [(make(4, 6), make(4, 6), "mean"), (make(4, 6).double(), make(4, 6).double(), "sum")]
    sweep(program, *calls, (make(4, 6), make(4, 6), "unknown"), launches=None)


def test_the_mean_loss_of_nothing_is_nan():
    sweep(functional("F.mse_loss(x, x * 2), F.cross_entropy(x, x)"), make(0, 3), launches=None)


@pytest.mark.cuts
def test_a_losss_warning_is_still_given():
    program = functional("F.mse_loss(x.sin(), y)", "x, y")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sweep(program, (make(4, 3), make(4, 3)))
    for _ in range(2):
        x, y = make(4, 3), make(3)
        with pytest.warns(UserWarning, match="target size"):
            got = program.scripted(x, y)
        torch.testing.assert_close(got, (x.sin() - y).square().mean())


def classification(*shape, dtype=torch.float32, ignored=1):
    """Scores, labels of which some are `ignored`, and weights."""
    classes, samples = (shape[0], ()) if len(shape) == 1 else (shape[1], shape[:1] + shape[2:])
    labels = torch.randint(classes, samples).masked_fill(torch.rand(samples) < 0.3, ignored)
    return make(*shape, dtype=dtype), labels.to(DEVICE), make(classes, dtype=dtype).abs(), ignored


CLASSIFICATION = "x, y, w, n: int"


@pytest.mark.parametrize("how", ["none", "mean", "sum"])
@pytest.mark.parametrize(
    "text",
    [
        "F.nll_loss(x, y, w, ignore_index=n, reduction='{}')",
        "F.cross_entropy(x, y, ignore_index=n, reduction='{}')",
        "F.cross_entropy(x, y, w, ignore_index=n, reduction='{}', label_smoothing=0.2)",
    ],
)
def test_classification(text, how):
    x, y, w, n = classification(6, 5)
    sweep(
        functional(text.format(how), CLASSIFICATION),
        (x, y, w, n),
        (x, torch.full_like(y, n), w, n),
        (x, y[:4], w, n),
        (x, y, w[:3], n),
        classification(9, 4, ignored=-100),
        classification(3, 4, 2, 5),
        launches=1 if how == "none" else None,
    )


def test_classification_in_other_ranks_and_dtypes():
    program = functional("F.cross_entropy(x, y, ignore_index=n, label_smoothing=0.1)", CLASSIFICATION)
    calls = [classification(*shape) for shape in [(5,), (0, 4), (1, 4), (4, 1), (2, 3, 4), (2, 3, 2, 2, 2)]]
    sweep(program, *calls, *(classification(8, 30, dtype=dtype) for dtype in FLOATS), launches=None)


def test_cross_entropy_with_masked_classes():
    x, y, w, n = classification(6, 5, ignored=-100)
    x[:, 0] = -math.inf
    sweep(functional("F.cross_entropy(x, y, reduction='none')", CLASSIFICATION), (x, y, w, n))


def test_cross_entropy_of_weighted_and_smoothed_probabilities():
    program = functional("F.cross_entropy(x, y, w, ignore_index=n, label_smoothing=0.3)", CLASSIFICATION)
    calls = [(make(3, 4, 5), make(3, 4, 5).softmax(1), make(4), n) for n in (-100, 2)]
    sweep(program, *calls, (make(4), make(4), make(4), -1), launches=None)


@pytest.mark.parametrize(
    ("loss", "good", "bad"),
    [
        ("F.cross_entropy(x, y)", "[0, 2]", "[0, 3]"),
        ("F.nll_loss(x, y)", "[0, 2]", "[-1, 2]"),
        ("F.binary_cross_entropy(y, x[:, 0])", "[0.0, 1.0]", "[0.5, 1.5]"),
    ],
)
def test_a_value_out_of_range_is_an_error_in_later_calls_too(tmp_path, loss, good, bad):
    """An assertion on the device spoils the process for any later work."""
    source = f"""
        import torch.nn.functional as F
        jitfuse.enable(emulate=device == "cpu")

        @torch.jit.script
        def f(x, y):
            return {loss}

        x = torch.rand(2, 3, device=device)
        f(x, torch.tensor({good}, device=device)).item()
        assert jitfuse.counters()["launches"] > 0
        try:
            f(x, torch.tensor({bad}, device=device)).item()
        except RuntimeError:
            print("refused")
    """
    assert "refused" in run_python(tmp_path, source).stdout


def test_losses_of_sizes_that_are_equal_only_as_products():
    """Neither `b * t` nor `b * (u - 1)` can be rewritten as the other."""
    program = statements(
        "a = x.flatten(0, 1); b = y[:, 1:].flatten(0, 1); t = labels[:, 1:].flatten(); "
        "return torch.nn.functional.cross_entropy(a, t), torch.nn.functional.cross_entropy(a, b.softmax(1)), "
        "torch.cosine_embedding_loss(a, b, t * 2 - 1, 0.0, 1)",
        "x, y, labels",
    )
    labels = torch.randint(2, (3, 5), device=DEVICE)
    assert_matches_eager(program, (make(3, 4, 6), make(3, 5, 6), labels), launches=None)


@pytest.mark.cuts
def test_operands_that_a_loss_never_combines_need_not_broadcast():
    program = expression("torch.triplet_margin_loss(a.sin(), p, n, 1.0, 2.0, 1e-6, False, 1)", "a, p, n")
    assert_matches_eager(program, (make(3, 1), make(3, 5), make(3, 6)))
