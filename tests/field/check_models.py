"""The small sizes of benchmarks/field. They need its packages, so only scripts/test-field runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DEVICE

FIELD = Path(__file__).parents[2] / "benchmarks" / "field"

#: For one step of each model: how many plans run, and how many cuts there are.
EXPECTED = {
    ("serving", "silero_stream"): (4, 0),  # a reset, and three chunks
    ("serving", "bert_lengths"): (1, 0),
    ("serving", "llama_decode"): (1, 0),
    ("serving", "transformer_encoder"): (1, 0),
    ("serving", "lstm_policy"): (3, 0),  # a reset, and two ticks
    ("serving", "resnet_frozen"): (1, 0),
    ("serving", "ssdlite_detect"): (8, 1),
    ("molecules", "mace_forces"): (1, 0),
    ("molecules", "mace_training"): (1, 0),
    ("molecules", "ani_forces"): (11, 2),
    ("molecules", "painn_forces"): (1, 0),
    ("molecules", "gnn_training"): (1, 0),
    ("others", "timm_vit"): (1, 0),
    ("others", "monai_unet"): (1, 0),
    ("others", "kornia_edges"): (1, 0),
    ("others", "nequip_forces"): (1, 1),  # at its end it takes `requires_grad` away
}

# The suites put stubs among the modules, so each model gets a process.
COMPARISON = """
import json, sys, torch, jitfuse, run

suite, name, device = sys.argv[1:]
torch.manual_seed(0)
built = run.models_of(suite)[name](device, True)
theirs, ours = (run.Runner(each, built, device) for each in ("eager", backend))
with theirs.active():
    want = theirs.results()
with ours.active():
    error = run.distance(ours.results(), want)
allowed = min(0.03, 4 * max(torch.finfo(each.dtype).eps for each in want if each.is_floating_point()) ** 0.5)
"""

PROGRAM = f"""
backend = "jitfuse"
{COMPARISON}
with ours.active():
    ours.step(ours.calls[0])
    counters, cuts = jitfuse.counters(), jitfuse.cuts()
    with torch.autograd.profiler.profile() as profile:
        ours.step(ours.calls[0])
plans = [each for each in profile.function_events if each.name == "jitfuse::plan"]
forward = [each for each in plans if each.cpu_parent is None or "Backward" not in each.cpu_parent.name]
print(json.dumps([error, allowed, counters, len(forward), jitfuse.cuts() - cuts]))
"""


def outcome(program, folder, suite, name):
    command = [
        sys.executable,
        "-c",
        f"import sys; sys.path.append({str(FIELD)!r})\n{program}",
        FIELD / f"{suite}.py",
        name,
        DEVICE,
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("suite", "name"), EXPECTED)
def test_a_model_is_right_and_whole(tmp_path, suite, name):
    error, allowed, counters, plans, cuts = outcome(PROGRAM, tmp_path, suite, name)
    assert error <= allowed
    assert counters["launches"] > 0 and counters["fallbacks"] == 0
    assert (plans, cuts) == EXPECTED[suite, name]


COMPILED = f"""
backend = "jitfuse-compile"
{COMPARISON}
breaks = torch._dynamo.utils.counters["graph_break"]
print(json.dumps([error, allowed, jitfuse.counters(), sum(breaks.values()), jitfuse.cuts()]))
"""

#: Whether Dynamo makes one graph of it.
WITH_A_PYTHON_FORM = {
    ("serving", "bert_lengths"): True,
    ("serving", "llama_decode"): False,
    ("serving", "transformer_encoder"): False,
    ("serving", "lstm_policy"): False,
    ("serving", "resnet_frozen"): True,
    ("serving", "ssdlite_detect"): False,
    ("unscripted", "mace_forces_unscripted"): True,
    ("unscripted", "mace_training_unscripted"): True,
    ("molecules", "ani_forces"): False,
    ("molecules", "painn_forces"): False,
    ("molecules", "gnn_training"): True,
}


@pytest.mark.parametrize(("suite", "name"), WITH_A_PYTHON_FORM)
def test_a_model_is_right_through_torch_compile(tmp_path, suite, name):
    error, allowed, counters, breaks, cuts = outcome(COMPILED, tmp_path, suite, name)
    assert error <= allowed
    assert counters["launches"] > 0 and counters["fallbacks"] == 0
    assert not WITH_A_PYTHON_FORM[suite, name] or breaks == cuts == 0


CHANGING_PAIRS = """
import json, sys, torch, jitfuse, run

suite, name, device = sys.argv[1:]
torch.manual_seed(0)
build = run.models_of(suite)[name]
sys.modules["molecules"].frame_count = lambda small: 10
ours, counts = run.Runner("jitfuse-compile", build(device, device == "cpu"), device), []
with ours.active():
    for call in ours.calls:
        ours.step(call)
        counts.append([jitfuse.counters()[each] for each in ("regions", "plans", "kernels_compiled", "cache_hits")])
print(json.dumps([[call["edge_index"].shape[1] for call in ours.calls], counts]))
"""


def test_mace_compiles_nothing_after_its_third_step_of_training(tmp_path):
    pairs, counts = outcome(CHANGING_PAIRS, tmp_path, "unscripted", "mace_training_unscripted")
    assert set(pairs[3:]) - set(pairs[:3])
    assert counts[2] == counts[-1]
