"""Fine-tuning the last blocks of a backbone, on one host or several."""
