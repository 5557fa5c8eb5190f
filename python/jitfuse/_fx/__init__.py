"""The front end for FX graphs: those of torch.compile, torch.export and make_fx."""
