"""GPU back ends as devices: their transfers, copies, events and users' kernels. Each module imports its driver."""
