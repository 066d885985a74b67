"""Fine-tuning a backbone, on one host or several, from labels alone or from a teacher too."""
