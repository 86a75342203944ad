"""The path under which stored pickles name a compiled function."""

from ndfuse._transforms.compile.compiled import Compiled as Compiled
