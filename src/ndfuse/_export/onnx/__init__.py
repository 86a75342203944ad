"""Export to ONNX. Only this package imports `onnx`, which is optional."""
