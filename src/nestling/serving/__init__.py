"""Serves a model with only NumPy, Pillow, ONNX Runtime, tifffile, imagecodecs and, in `inference`, Flask.

Imports within the package are relative, because `nestling export` copies it under another name.
"""
