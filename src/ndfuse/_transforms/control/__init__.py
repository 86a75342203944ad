"""Control flow that stays inside one graph. Each construct is a primitive whose parameters are traced functions."""
