"""The review API. docs/api.md is its reference."""
