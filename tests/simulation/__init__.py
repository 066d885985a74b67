"""The real handlers, use cases and jobs against AWS in memory. docs/simulation.md describes it."""
