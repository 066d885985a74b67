"""The training job: a calibrated head on a frozen backbone's embeddings."""
