"""The CPU back end: explicit vector code through LLVM, on a native thread pool."""
