"""A current release of transformers through torch.compile. Only scripts/test-field installs that."""

import copy

import pytest
import torch
import transformers
from torch.testing import assert_close

import jitfuse
from harness import DEVICE

SMALL = {"vocab_size": 96, "bos_token_id": 0, "eos_token_id": None, "pad_token_id": 0}
CONFIGURATIONS = {
    "gpt2": transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **SMALL),
    "llama": transformers.LlamaConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, **SMALL
    ),
}


@pytest.fixture(params=CONFIGURATIONS)
def models(request):
    torch._dynamo.reset()
    eager = transformers.AutoModelForCausalLM.from_config(CONFIGURATIONS[request.param]).to(DEVICE)
    fused = copy.deepcopy(eager)
    fused.forward = torch.compile(fused.forward, backend="jitfuse")
    return fused, eager


def test_it_generates(models):
    tokens = torch.randint(1, 96, (2, 5), device=DEVICE)
    mask = torch.ones_like(tokens).tril(3)
    options = {"max_new_tokens": 8, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    got, want = (model.eval().generate(tokens, attention_mask=mask.flip(1), **options) for model in models)
    assert_close((got.sequences, got.logits), (want.sequences, want.logits))
    assert jitfuse.counters()["launches"] > 8 * 10


def test_it_trains(models):
    optimizers = [torch.optim.SGD(model.train().parameters(), 0.1) for model in models]
    for length in (7, 9, 12):
        tokens, losses = torch.randint(96, (2, length), device=DEVICE), []
        for model, optimizer in zip(models, optimizers, strict=True):
            losses.append(model(tokens, labels=tokens).loss)
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        assert_close(*losses)
    assert_close(*(model.state_dict() for model in models))
    assert jitfuse.counters()["launches"] > 3 * 20
