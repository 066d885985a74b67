"""The heads that a run compares, and how it chooses among them."""
