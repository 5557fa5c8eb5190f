"""The calls that the database asks for: each sample, in each layout and each form."""

from dataclasses import dataclass, replace

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_map_only

from harness import DEVICE, DTYPES, name_of, tensors
from opinfo.catalog import FACTORIES, NAMES, VIEWS
from opinfo.scripting import around_view

ALL_DTYPES = [*DTYPES, torch.complex64, torch.complex128]


def short(name):
    return name.replace("nn.functional.", "F.")


def dtypes_of(entry):
    return [dtype for dtype in ALL_DTYPES if dtype in entry.supported_dtypes(DEVICE)]


ENTRIES = {short(entry.full_name): entry for entry in op_db if short(entry.name) in NAMES and dtypes_of(entry)}


def summary(value):
    if isinstance(value, torch.Tensor):
        strides = "" if value.is_contiguous() else str(value.stride())
        where = "" if value.device.type == DEVICE else f"@{value.device}"
        return f"{name_of(value.dtype)}{list(value.shape)}{strides}{where}".replace(" ", "")
    return f"[{', '.join(map(summary, value))}]" if isinstance(value, list | tuple) else repr(value)


@dataclass(frozen=True)
class Trial:
    """One call. `args` begins with the sample's input."""

    entry: object
    dtype: torch.dtype
    args: tuple
    kwargs: dict
    form: str = "functional"
    device = DEVICE

    @classmethod
    def of(cls, entry, dtype, sample):
        return cls(entry, dtype, (sample.input, *sample.args), dict(sample.kwargs))

    @property
    def name(self):
        return short(self.entry.name)

    @property
    def tensors(self):
        return tensors((self.args, self.kwargs))

    def argument(self, position, keyword, default=None):
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)

    def map(self, function, kind=torch.Tensor):
        args, kwargs = tree_map_only(kind, function, (self.args, self.kwargs), is_leaf=lambda x: type(x) is torch.Size)
        return replace(self, args=args, kwargs=kwargs)

    def eager(self):
        operator = self.entry.inplace_variant if self.form == "in place" else self.entry.op
        return (around_view(operator) if self.name in VIEWS else operator)(*self.args, **self.kwargs)

    def __str__(self):
        words = [*map(summary, self.args), *(f"{key}={summary(value)}" for key, value in self.kwargs.items())]
        return f"{short(self.entry.full_name)}{'_' if self.form == 'in place' else ''}({', '.join(words)})"


def with_output(trial, strided):
    results = tensors(trial.eager())
    outputs = [torch.ones_like(result) for result in results]
    outputs = tuple(map(noncontiguous_like, outputs) if strided else outputs)
    # TorchScript's factories take their options from `out` alone.
    options = ("dtype", "device", "requires_grad") if trial.name in FACTORIES else ()
    kwargs = {key: value for key, value in trial.kwargs.items() if key not in options}
    return replace(trial, form="out", kwargs={**kwargs, "out": outputs[0] if len(outputs) == 1 else outputs})


def trials_of(entry, dtype, sample, strided, forms):
    """The `sample` in those of the `forms` that its operator has."""
    trial = Trial.of(entry, dtype, sample.noncontiguous() if strided else sample)
    is_view = trial.name in VIEWS
    if strided and not trial.tensors:
        return
    if "functional" in forms:
        yield trial
    if "in place" in forms and entry.inplace_variant and not is_view and isinstance(sample.input, torch.Tensor):
        yield replace(trial, form="in place")
    if "out" in forms and entry.supports_out and not is_view:
        yield with_output(trial, strided)


def samples_of(entry, dtype):
    return list(entry.sample_inputs_func(entry, DEVICE, dtype, False))
