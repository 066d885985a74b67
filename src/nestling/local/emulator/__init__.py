"""The adapter around ministack, and the only package that imports it.

ministack has no plug-in interface, so these modules use private names of one pinned version.
tests/local/test_seams.py finds each in this source, and names any that an upgrade has moved.
"""
