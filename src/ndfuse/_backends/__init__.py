"""What runs kernels: the `Backend` protocol and its implementations."""
