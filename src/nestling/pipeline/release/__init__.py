"""A release, from a decision to the endpoint."""
