"""Small working fakes of the services that nestling calls. Each public method is a boto3 operation."""
