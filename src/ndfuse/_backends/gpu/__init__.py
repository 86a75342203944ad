"""The GPU back ends: one lowering to C, which a prelude turns into CUDA C or OpenCL C."""
