"""Rules and documents. Nothing here imports NumPy, AWS, TensorFlow or a web framework."""
