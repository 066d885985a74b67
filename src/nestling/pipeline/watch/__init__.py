"""Watching what a live version is sent, and suggesting what to label next."""
