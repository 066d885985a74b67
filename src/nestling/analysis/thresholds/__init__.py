"""Fits a decision policy on held-out answers, and scores it. `nestling.serving.policies` applies it."""
