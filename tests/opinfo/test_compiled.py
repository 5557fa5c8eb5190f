"""A draw of samples through torch.compile, from all of the database: what has no lowering must be right too."""

import random

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

from harness import assert_values_equal, counting, describe
from opinfo.catalog import UNFILLED
from opinfo.checks import exact_result, on_host, private_copy
from opinfo.skips import skip_for
from opinfo.test_opinfo import FORMS, main_dtype
from opinfo.trials import ENTRIES, dtypes_of, samples_of, short, trials_of

ALL = {short(entry.full_name): entry for entry in op_db if dtypes_of(entry)}
#: Without `--opinfo=all`, a seed takes one entry in so many.
SPARSITY = 6

pytestmark = [pytest.mark.falls_back, pytest.mark.cuts, pytest.mark.filterwarnings("ignore:(?!jitfuse)")]


def draws(entry):
    return hasattr(entry.op, "__code__") and "wrapper_set_seed" in entry.op.__code__.co_names


def pytest_generate_tests(metafunc):
    step = 1 if metafunc.config.getoption("--opinfo", "1") == "all" else SPARSITY
    # Their results are undefined, or drawn, or need a compiler of their own.
    names = [name for name, entry in ALL.items() if "empty" not in name and "jiterator" not in name]
    names = [name for name in names if not draws(ALL[name])]
    metafunc.parametrize("name", names[metafunc.config.getoption("--opinfo-seed", 0) % step :: step])


def outcome(trial, backend=None, dynamic=False):
    own = private_copy(trial)
    operator = own.entry.inplace_variant if own.form == "in place" else own.entry.op

    def call(arguments, keywords):
        return operator(*arguments, **keywords)

    torch._dynamo.reset()
    torch.manual_seed(0)
    results = (torch.compile(call, backend=backend, dynamic=dynamic) if backend else call)(own.args, own.kwargs)
    return describe(results, own.tensors), on_host(results, own.tensors)


def compare(trial, want, backend, dynamic):
    facts, values = outcome(trial, backend, dynamic)
    assert facts == want[0]
    if trial.name not in UNFILLED:
        assert_values_equal(values, want[1], lambda: exact_result(trial))


def check(trial, dynamic):
    try:
        want = outcome(trial)
        compare(trial, want, "eager", dynamic)
    except Exception:
        return "compiled: eager refuses it, or Dynamo's own backend differs"
    skip = skip_for(trial)
    if skip and skip.kind.name not in ("CUT", "UNSCRIPTABLE"):
        return f"compiled: skipped, {skip.kind.value}"
    with counting() as counted:
        compare(trial, want, "jitfuse", dynamic)
    if counted["regions"] == 0:
        return "compiled: Dynamo makes no graph"
    is_whole = counted["cuts"] + counted["fallbacks"] == 0
    assert is_whole or skip or short(trial.entry.full_name) not in ENTRIES, f"it is not one plan: {counted}"
    return "compiled: fused" if is_whole else "compiled: ATen has run a part"


def test_a_sample(name, run, pytestconfig):
    entry, draw = ALL[name], random.Random(f"{name} {pytestconfig.getoption('--opinfo-seed', 0)}")
    random.seed(0)
    dtype = main_dtype(entry)
    samples = samples_of(entry, dtype)
    forms = FORMS if name in ENTRIES else FORMS[:1]
    trials = [
        draw.choice(list(trials_of(entry, dtype, sample, False, forms)))
        for sample in draw.sample(samples, min(2, len(samples)))
    ]
    run(trials, lambda trial: check(trial, dynamic=trial is trials[0]))
