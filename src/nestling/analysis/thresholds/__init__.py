"""Fitting a policy, measuring it and judging it. `nestling.serving.policies` applies it.

Functions import only `documents` and `gate`, since the rest needs NumPy and SciPy.
"""
