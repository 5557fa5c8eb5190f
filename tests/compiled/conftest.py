import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """Past its limit on graphs for one function, Dynamo would run eager without a word."""
    torch._dynamo.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield
