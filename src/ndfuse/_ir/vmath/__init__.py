"""Mathematical functions written over `Builder` values, so that every back end inlines them as vector code."""
