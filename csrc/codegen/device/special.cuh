// Special functions that CUDA's math library does not have.
