"""The race's main set: the programs of the GPU race, at the sizes that suit a CPU."""

from gpu_workloads import workloads

WORKLOADS = workloads(scale=1)
MEMORY_BOUND = ("pi", "triad", "softmax", "standardise", "transpose_add")
SMALL = "tiny"  # the row that measures the cost of a call
