"""Control flow that stays inside one graph. Each construct is a primitive whose parameters are traced functions."""

from ndfuse._transforms.control import on_device as on_device
