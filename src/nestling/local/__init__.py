"""AWS's side of each contract, on a laptop. Callers use only `control`, `environment` and `sessions`."""
