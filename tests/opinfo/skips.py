"""Every sample that is not required to run fused, and why."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


class Kind(enum.Enum):
    #: It is still compared with eager, but its operator is only partly fused, and does not count.
    CUT = "ATen runs it"
    #: It is checked to fail without jitfuse too.
    UNSCRIPTABLE = "TorchScript cannot express it"
    #: These two are not run.
    UNDEFINED = "eager's result is wrong or undefined"
    FOREIGN = "it needs complex32"


@dataclass(frozen=True)
class Skip:
    kind: Kind
    names: str
    reason: str
    applies: Callable[[Any], object]


def is_error(trial: Any) -> bool:
    return trial.dtype is None


def is_complex(trial: Any) -> bool:
    return bool(trial.dtype.is_complex)


def on_gpu(trial: Any) -> bool:
    return bool(trial.device == "cuda")


def has_masks_or_host_index(trial: Any) -> bool:
    indices = trial.tensors[1:] if trial.name == "__getitem__" else trial.args[1]
    masks = sum(index.dtype == torch.bool for index in indices)
    return masks > 1 or any(index.device.type != trial.device for index in indices)


def updates_narrow_argument(trial: Any) -> bool:
    return bool(trial.form != "functional" and trial.dtype.itemsize < 4)


def is_long_matmul(trial: Any) -> bool:
    first, second = trial.tensors[:2]
    if trial.name == "addbmm":
        return bool(second.shape[0] * second.shape[2] > 16)
    return bool(first.shape[-1] * (second.shape[-1] if trial.name == "F.bilinear" else 1) > 16)


def has_max_norm(trial: Any) -> bool:
    return trial.kwargs.get("max_norm") is not None


def needs_singular_values(trial: Any) -> bool:
    order = trial.argument(1, "p" if trial.name == "norm" else "ord")
    axes = trial.argument(2, "dim")
    of_matrix = trial.args[0].dim() == 2 if axes is None else not isinstance(axes, int) and len(axes) == 2
    return order == "nuc" or (order in (2, -2) and trial.name != "norm" and (of_matrix or "matrix" in trial.name))


CUT, UNSCRIPTABLE, UNDEFINED, FOREIGN = Kind
CONVOLUTIONS = "F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d"

SKIPS = [
    Skip(
        UNSCRIPTABLE,
        "F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.adaptive_max_pool2d F.adaptive_max_pool3d",
        "`None` in the output size",
        lambda t: isinstance(size := t.argument(1, "output_size"), tuple | list) and None in size,
    ),
    Skip(
        UNSCRIPTABLE,
        "F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.adaptive_max_pool2d F.adaptive_max_pool3d",
        "the error for too few axes, which has no message in TorchScript",
        lambda t: is_error(t) and t.args[0].dim() == len(t.kwargs["output_size"]),
    ),
    Skip(
        UNSCRIPTABLE,
        "F.triplet_margin_loss",
        "the error for a negative margin, where TorchScript prints -1.0 as `-1.`",
        lambda t: t.kwargs.get("margin", 1) < 0,
    ),
    Skip(
        UNSCRIPTABLE,
        "__radd__ __rand__ __rdiv__ __rmod__ __rmul__ __ror__ __rpow__ __rsub__ __rxor__ atan2 copysign eq fmod gcd "
        "ge gt le lt ne polar pow remainder",
        "the error for a number in the place of a tensor, which TorchScript accepts",
        lambda t: is_error(t) and isinstance(t.args[0], int),
    ),
    Skip(
        UNSCRIPTABLE,
        "byte char double float half int long short",
        "the argument `memory_format`",
        lambda t: "memory_format" in t.kwargs,
    ),
    Skip(
        UNSCRIPTABLE,
        "max min",
        "`out=` without an axis",
        lambda t: t.form == "out" and len(t.args) == 1 and "dim" not in t.kwargs,
    ),
    Skip(
        UNDEFINED,
        "clamp_max clamp_min",
        "the error for a number as the bound, which eager does not raise",
        lambda t: is_error(t) and not isinstance(t.args[0], int) and isinstance(t.args[1], int),
    ),
    Skip(
        UNSCRIPTABLE,
        "F.embedding",
        "`max_norm`, with which TorchScript leaves the weight's version as it is",
        has_max_norm,
    ),
    Skip(UNDEFINED, "nonzero", "`as_tuple=True` with `out=`", lambda t: t.kwargs.get("as_tuple") and t.form == "out"),
    Skip(UNSCRIPTABLE, "nonzero", "`as_tuple=True`", lambda t: t.kwargs.get("as_tuple")),
    Skip(CUT, "F.embedding", "`max_norm`", has_max_norm),
    Skip(
        UNDEFINED,
        "F.batch_norm",
        "training with strided running statistics, whose update cuDNN loses",
        lambda t: on_gpu(t) and t.kwargs.get("training") and t.args[1] is not None and not t.args[1].is_contiguous(),
    ),
    Skip(
        UNDEFINED,
        "clamp",
        "in place with a wider bound, which on CUDA is first wrapped to the input's dtype",
        lambda t: on_gpu(t) and t.form == "in place" and t.dtype == torch.uint8 and t.tensors[1].dtype != t.dtype,
    ),
    Skip(
        UNDEFINED,
        "F.avg_pool3d",
        "only in the emulator: `out=` with gaps, which the CPU's kernel gets wrong",
        lambda t: not on_gpu(t) and t.form == "out" and not t.kwargs["out"].is_contiguous(),
    ),
    Skip(FOREIGN, "complex polar view_as_complex", "`float16` parts", lambda t: t.dtype == torch.float16),
    Skip(
        CUT,
        "arange empty_like full_like linspace logspace new_empty new_full new_ones new_zeros ones_like to zeros_like",
        "a result on the CPU",
        lambda t: on_gpu(t) and (t.eager().is_cpu or any(each.is_cpu for each in t.tensors)),
    ),
    Skip(CUT, "arange empty eye full linspace logspace ones zeros", "`out=`", lambda t: t.form == "out"),
    Skip(CUT, "polygamma", "in place", lambda t: t.form == "in place"),
    Skip(CUT, "F.linear matmul", "`out=` with a vector first", lambda t: t.form == "out" and t.args[0].dim() == 1),
    Skip(
        CUT,
        "addbmm F.bilinear matmul",
        "integers or complex numbers, in sums of more than 16 terms",
        lambda t: not t.dtype.is_floating_point and is_long_matmul(t),
    ),
    Skip(CUT, CONVOLUTIONS, "integers or complex numbers", lambda t: not t.dtype.is_floating_point),
    Skip(
        CUT, "addbmm", "in place on a tensor that ATen resizes", lambda t: t.form == "in place" and t.args[0].dim() < 2
    ),
    Skip(
        CUT, "F.scaled_dot_product_attention", "operands that broadcast", lambda t: t.args[0].dim() != t.args[1].dim()
    ),
    Skip(CUT, "F.scaled_dot_product_attention", "dropout", lambda t: t.kwargs.get("dropout_p", 0) > 0),
    Skip(
        CUT,
        "special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1",
        "`float64`, in which ATen's own values are off by up to 1e-6",
        lambda t: t.dtype == torch.float64,
    ),
    Skip(CUT, "__getitem__ index_put", "several masks, or an index on the CPU", has_masks_or_host_index),
    Skip(
        CUT,
        "__getitem__",
        "slices alone, which need no kernel and make no region",
        lambda t: t.eager()._is_view(),
    ),
    Skip(
        CUT, "F.one_hot", "the largest label gives the number of classes", lambda t: t.kwargs.get("num_classes", -1) < 0
    ),
    Skip(CUT, "tensor_split", "a tensor of positions", lambda t: isinstance(t.args[1], torch.Tensor)),
    Skip(CUT, "narrow", "a tensor as the start", lambda t: isinstance(t.argument(2, "start"), torch.Tensor)),
    Skip(
        CUT,
        "F.interpolate",
        "only in the emulator: `uint8` in the smooth modes and `float64` in the nearest ones",
        lambda t: not on_gpu(t) and t.dtype == (torch.float64 if "nearest" in t.kwargs["mode"] else torch.uint8),
    ),
    Skip(
        CUT,
        "F.interpolate",
        "the mode `inter-area` of torch 2.16, which only the CPU has",
        lambda t: t.kwargs["mode"] == "inter-area",
    ),
    Skip(
        CUT,
        "select_scatter slice_scatter",
        "an input with gaps, which the result has too",
        lambda t: not t.args[0].is_contiguous(),
    ),
    Skip(CUT, "F.kl_div", "the reduction `mean`, which warns", lambda t: t.kwargs.get("reduction") == "mean"),
    Skip(CUT, "nextafter", "16-bit floats", lambda t: t.dtype in (torch.float16, torch.bfloat16)),
    Skip(CUT, "F.batch_norm", "an empty input with one axis", lambda t: t.args[0].dim() == 1),
    Skip(
        CUT,
        "vdot",
        "a lazily conjugated second operand, for which the result is lazily conjugated too",
        lambda t: t.args[1].is_conj() and not t.args[0].is_conj(),
    ),
    Skip(CUT, "prod", "complex numbers", is_complex),
    Skip(CUT, "linalg.matrix_norm linalg.norm norm", "a norm of singular values", needs_singular_values),
    Skip(
        CUT,
        "linspace logspace",
        "an integer dtype, or a tensor as a bound",
        lambda t: t.tensors or not (t.dtype.is_floating_point or t.dtype.is_complex),
    ),
    Skip(
        CUT,
        "repeat_interleave",
        "a tensor of counts that is broadcast, or complex numbers with one",
        lambda t: (
            isinstance(counts := t.argument(1, "repeats"), torch.Tensor) and (counts.numel() == 1 or is_complex(t))
        ),
    ),
    Skip(
        CUT,
        "argsort argwhere linalg.det linalg.inv linalg.solve masked_scatter masked_select nonzero sort topk",
        "complex numbers, `out=`, or an operand without axes or elements",
        lambda t: is_complex(t) or t.form == "out" or not t.args[0].dim() or not all(map(torch.numel, t.tensors)),
    ),
    Skip(CUT, "linalg.det", "more than three rows", lambda t: t.args[0].size(-1) > 3),
    Skip(CUT, "masked_select", "a mask that is broadcast", lambda t: t.args[0].shape != t.args[1].shape),
    Skip(CUT, "tril_indices triu_indices", "no elements", lambda t: not t.eager().numel()),
    Skip(
        CUT,
        "linalg.inv linalg.solve",
        "more than three unknowns",
        lambda t: t.args[0].size(-1) > 3,
    ),
    Skip(CUT, "searchsorted", "a sorter, which ATen checks on the host", lambda t: t.kwargs.get("sorter") is not None),
    Skip(
        CUT,
        "index_add index_put index_reduce scatter scatter_add scatter_reduce",
        "an atomic update of an argument with 8 or 16 bits",
        updates_narrow_argument,
    ),
]


#: These hold for derivatives, beside the above.
GRADIENT_SKIPS = [
    Skip(CUT, "addmm baddbmm", "a lazily conjugated operand", lambda t: any(each.is_conj() for each in t.tensors)),
    Skip(UNDEFINED, "linalg.norm", "the second derivative at zero, which is NaN", lambda t: not t.args[0].any()),
    Skip(
        CUT,
        "F.embedding",
        "a sparse gradient, or one that is scaled by frequency",
        lambda t: t.kwargs.get("sparse") or t.kwargs.get("scale_grad_by_freq"),
    ),
    Skip(
        CUT,
        "F.grid_sample",
        "cubic, reflecting or 16-bit samples",
        lambda t: t.kwargs["mode"] == "bicubic" or t.kwargs["padding_mode"] == "reflection" or t.dtype.itemsize == 2,
    ),
    Skip(CUT, "index_reduce scatter_reduce", "products", lambda t: "prod" in (*t.args[3:], t.kwargs.get("reduce"))),
    Skip(CUT, "index_fill", "a value that requires a gradient", lambda t: isinstance(t.args[3], torch.Tensor)),
]


def skip_for(trial: Any, skips: list[Skip] = SKIPS) -> Skip | None:
    """An error input must raise whether or not its operator would have been fused."""
    named = (skip for skip in skips if trial.name in skip.names.split() and not (skip.kind is CUT and is_error(trial)))
    return next((skip for skip in named if skip.applies(trial)), None)
