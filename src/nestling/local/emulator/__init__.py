"""The adapter around ministack, and the only package that imports it.

ministack has no plug-in interface, so these modules use private names of one pinned version.
tests/local/test_seams.py lists each, and fails when an upgrade moves it.
"""
