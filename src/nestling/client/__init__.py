"""The Python API, which `nestling` exports and the command line prints.

`Connection` and `Project` are the surface. Each of their methods hands over to a use case: a function that
takes a `Link`, and lies in one file with the `Result` that it returns.
"""
