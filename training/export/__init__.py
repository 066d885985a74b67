"""Writing a trained model as an artifact: its graph, its calibration and its card."""
