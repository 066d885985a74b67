"""Puts each image in one split for the life of a project.

Import from the modules: `sizes` needs only the standard library and runs in Lambda, the rest need NumPy.
"""
