"""The use cases. Functions and the CLI call these, which apply the rules in `core` through `aws`."""
