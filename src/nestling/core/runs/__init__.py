"""A run's record, its steps, and what its jobs report."""
