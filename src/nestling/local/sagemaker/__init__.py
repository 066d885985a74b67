"""SageMaker for a laptop. What it accepts really runs; what it cannot do, it refuses by name."""
