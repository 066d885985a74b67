"""Gives each image one split for the life of a project, without data leakage. Start at `assignment`."""
