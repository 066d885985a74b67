"""AWS's side of each contract, on a laptop. Callers use only `control`, `connection` and `sessions`."""
