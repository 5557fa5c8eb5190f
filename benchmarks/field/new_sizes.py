"""Counts the kernels that `bert_lengths` compiles in 200 requests of random sizes, after 12 to warm up. Needs a GPU.

    python new_sizes.py [SEED]
"""

import os
import random
import sys

os.environ.update(JITFUSE_STRICT="1", JITFUSE_NO_CACHE="1")

import run  # noqa: E402

import jitfuse  # noqa: E402

draw = random.Random(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
build = run.models_of(os.path.join(os.path.dirname(__file__), "serving.py"))["bert_lengths"]
runner = run.Runner("jitfuse", build("cuda", False), "cuda")
sizes = [(draw.randint(1, 32), draw.randint(8, 128)) for _ in range(208)]
calls = runner.calls + build.__globals__["requests"]("cuda", 30522, sizes)
with runner.active():
    runner.seconds(calls, 12)
    jitfuse.reset_counters()
    runner.seconds(calls[12:], 200)
print(jitfuse.counters())
