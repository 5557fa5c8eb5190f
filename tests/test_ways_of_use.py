"""Seeded random layers under checkpoints, hooks, unused results, writes before backward and switches, beside eager.

`--programs N` tries 8 N seeds, and `--first-seed N` starts at 8 N.
"""

import pytest
import torch
from torch.utils._pytree import tree_flatten_with_path

import jitfuse
from harness import counting, excused, make
from programs.uses import SEEDS_PER_LAYER, Training, random_layer

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")


def observations(training):
    return {"".join(map(str, path)): value for path, value in tree_flatten_with_path(training.seen)[0]}


def eagers_training(seed, layer):
    """None if eager refuses, as it does a write to a tensor that it has saved."""
    try:
        return Training(seed, layer, "eager", Training(seed, layer).unsaved)
    except RuntimeError as error:
        assert "inplace operation" in str(error)
        return None


def test_ways_of_use(seed):
    layer = random_layer(seed)
    with torch.no_grad():  # a script whose first call finds jitfuse off is TorchScript's until it is reset
        layer.scripted(*[make(4, 6, dtype=torch.float64)] * 4, 1)
    for each in range(seed * SEEDS_PER_LAYER, (seed + 1) * SEEDS_PER_LAYER):
        if eager := eagers_training(each, layer):
            story = f"seed {each}\n{layer.source}{'; '.join(eager.choices)}\n"
            try:
                with excused(), counting() as counted:
                    got, want = observations(Training(each, layer, "scripted", eager.unsaved)), observations(eager)
                assert counted["cuts"] == 0
                assert counted["fallbacks"] == 0 or any(choice.endswith(": off") for choice in eager.choices)
                assert got.keys() == want.keys()
                torch.testing.assert_close(got, want, rtol=1e-6, atol=1e-7)
            except Exception as failure:
                raise AssertionError(f"{story}{failure}") from failure
    assert jitfuse.counters()["launches"] > 0
