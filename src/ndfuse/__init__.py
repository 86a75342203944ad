"""NumPy's arrays and rules, fused into a few fast kernels by a JIT compiler."""
