"""Graphs as files that other programs read: ONNX and .nnp."""
