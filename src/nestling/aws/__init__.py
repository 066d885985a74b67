"""boto3 adapters."""
