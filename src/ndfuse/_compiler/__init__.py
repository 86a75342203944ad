"""From a graph to kernels and a memory plan. Pure functions: nothing here touches a device."""
