"""The front end for torch.compile, exported programs and other FX graphs."""
