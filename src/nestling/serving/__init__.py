"""Serves a model with only NumPy, Pillow, ONNX Runtime and, in `inference`, Flask.

Imports within the package are relative, because `nestling export` copies it under another name.
"""
