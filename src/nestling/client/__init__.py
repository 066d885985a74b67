"""The Python API, which `nestling` exports and the command line prints.

Each file has one subject: a class with its methods, and the results that they return. `Connection` and
`Project` inherit the methods from those classes.
"""
