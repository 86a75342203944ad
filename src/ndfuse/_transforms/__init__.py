"""Functions of functions: gradients, batching, control flow and static graphs."""
