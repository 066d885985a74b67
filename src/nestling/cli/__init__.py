"""The `nestling` command."""
