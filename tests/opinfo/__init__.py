"""Runs the samples of PyTorch's OpInfo database through jitfuse. docs/operators.md says how."""
