"""Starting, naming, polling and retrying SageMaker jobs, for the state machines and the commands alike."""
