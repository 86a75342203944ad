"""The path under which stored pickles name a compiled function."""
