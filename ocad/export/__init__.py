"""A detector as one ONNX graph. It needs the extra `onnx`."""
