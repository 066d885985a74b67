"""Erasing images, or a whole project, from all that a stack holds. It runs in the client, never in Lambda."""
