"""What runs inside SageMaker containers."""
