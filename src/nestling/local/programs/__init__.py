"""Scripts that the daemon runs. They import nothing of nestling, whose name user code may take."""
