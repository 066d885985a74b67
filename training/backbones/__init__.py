"""Pretrained networks: their weights, their Keras ports, and their export to ONNX."""
