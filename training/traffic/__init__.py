"""The work of the jobs that check traffic for drift and that suggest images to label."""
