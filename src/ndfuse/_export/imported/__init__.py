"""Graphs that are read from ONNX files, and run as our own operations."""
