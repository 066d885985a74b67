"""The processing jobs of a run. Each module has a main(), which bootstrap.py calls."""
