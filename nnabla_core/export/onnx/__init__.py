"""Write a captured graph as an ONNX file with a free batch axis."""
