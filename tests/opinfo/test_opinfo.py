"""Each sample of the database runs fused and equal to eager, and each of its errors is raised."""

import functools
import random

import pytest
import torch

from harness import DEVICE, name_of
from opinfo.catalog import NAMES, THINNED
from opinfo.checks import Checker
from opinfo.scripting import Script, Unscriptable
from opinfo.skips import SKIPS
from opinfo.trials import ENTRIES, Trial, dtypes_of, samples_of, short, trials_of

FORMS = ("functional", "in place", "out")

pytestmark = pytest.mark.filterwarnings("ignore:(?!jitfuse)")

# The checks judge each call by itself.
pytestmark = [pytest.mark.falls_back, pytest.mark.cuts]


def pytest_generate_tests(metafunc):
    if metafunc.function is not test_samples:
        return
    if metafunc.config.getoption("--opinfo", "1") != "all":
        cases = [pytest.param(name, None, id=name) for name in ENTRIES]
    else:
        cases = [
            pytest.param(name, dtype, id=f"{name}-{name_of(dtype)}")
            for name, entry in ENTRIES.items()
            for dtype in dtypes_of(entry)
        ]
    metafunc.parametrize("name, dtype", cases)


@functools.lru_cache(maxsize=1)
def checker_of(name):
    """An entry's dtypes share functions. These have then seen sizes change, and compile half as many kernels."""
    return Checker()


def main_dtype(entry):
    return torch.float32 if torch.float32 in dtypes_of(entry) else dtypes_of(entry)[-1]


def every_trial(name, dtype):
    """The writing forms are derived from the functional form's lowering, so one dtype is enough for them."""
    entry, draw = ENTRIES[name], random.Random(f"{name} {dtype}")
    forms = FORMS if dtype == main_dtype(entry) else FORMS[:1]
    for sample in samples_of(entry, dtype):
        for strided in (False, True):
            if draw.randrange(THINNED.get(short(entry.name), 1)) == 0:
                yield from trials_of(entry, dtype, sample, strided, forms)


def drawn_trials(name, count, seed):
    entry, draw = ENTRIES[name], random.Random(f"{name} {seed}")
    for _ in range(count):
        dtypes = draw.sample(dtypes_of(entry), len(dtypes_of(entry)))
        dtype, samples = next((dtype, samples) for dtype in dtypes if (samples := samples_of(entry, dtype)))
        sample = draw.choice(samples)
        yield draw.choice(
            [each for strided in (False, True) for each in trials_of(entry, dtype, sample, strided, FORMS)]
        )


def test_samples(name, dtype, run, pytestconfig):
    random.seed(0)  # some samples draw from it
    if dtype is None:
        count, seed = int(pytestconfig.getoption("--opinfo", "1")), pytestconfig.getoption("--opinfo-seed", 0)
        run(drawn_trials(name, count, seed), Checker().check)
    else:
        run(every_trial(name, dtype), checker_of(name).check)


def make_plans(checker, entry, errors):
    """Runs the valid samples that share a function with one of the `errors`, which must then get past their guards."""

    def source_of(trial):
        try:
            return Script(trial.name, trial.form, trial.args, trial.kwargs).source
        except Unscriptable:
            return None

    sources = set(map(source_of, errors)) - {None}
    dtype = main_dtype(entry)
    trials = (Trial.of(entry, dtype, sample) for sample in samples_of(entry, dtype))
    for trial in [trial for trial in trials if source_of(trial) in sources][:4]:
        checker.check(trial)


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.error_inputs_func])
def test_errors(name, run, pytestconfig):
    entry, checker = ENTRIES[name], Checker()
    errors = list(entry.error_inputs_func(entry, DEVICE))
    trials = [Trial.of(entry, None, error.sample_input) for error in errors]
    expected = {id(trial): (error.error_type, error.error_regex) for trial, error in zip(trials, errors, strict=True)}
    if pytestconfig.getoption("--opinfo", "1") == "all":
        make_plans(checker, entry, trials)

    run(trials, lambda trial: checker.check_error(trial, *expected[id(trial)]))


def test_the_tables_name_entries_that_exist():
    assert {short(entry.name) for entry in ENTRIES.values()} == NAMES
    assert {name for skip in SKIPS for name in skip.names.split()} <= NAMES
