"""A run's rows, their splits, and the report on them."""
