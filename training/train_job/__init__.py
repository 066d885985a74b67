"""The training job: its entry point, the built-in training or a user's script, and what it leaves."""
