# No YAML anchors: CloudFormation does not promise to resolve them in a definition file.
Comment: >-
  One run. Advance reads the run's record and sends the execution to the first step that is not done, so a
  retry, a recovery and a cached step all take the same path.
QueryLanguage: JSONata
TimeoutSeconds: 2592000
StartAt: Plan
States:
  Plan:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, {'action': 'plan'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: Next step

  Advance:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'advance'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: Next step

  Next step:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Advance}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait}
      - {Condition: "{% $states.input.next = 'Prepare' %}", Next: Prepare}
      - {Condition: "{% $states.input.next = 'Process' %}", Next: Process}
      - {Condition: "{% $states.input.next = 'Split' %}", Next: Split}
      - {Condition: "{% $states.input.next = 'Train' %}", Next: Train}
      - {Condition: "{% $states.input.next = 'Tune' %}", Next: Tune}
      - {Condition: "{% $states.input.next = 'Evaluate' %}", Next: Evaluate}
      - {Condition: "{% $states.input.next = 'Gate' %}", Next: Gate}
    Default: Ended

  Wait:
    Type: Wait
    Seconds: "{% $states.input.seconds %}"
    Next: Advance

  # Advance asks SageMaker how a job ended, so success and failure both go back to it.
  Prepare:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400 # The longest max_minutes, and a day to find capacity.
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Process:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Split:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Train:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createTrainingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Tune:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createHyperParameterTuningJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 2592000
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Evaluate:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Gate:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.passed %}", Next: Register}
    Default: Decline

  Register:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, {'action': 'register'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: Next step

  Decline:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, {'action': 'decline'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: Next step

  Record failure:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'fail'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Next: Next step

  # The run's record is final by now. What follows logs it to MLflow, and cannot change how it ended.
  Ended:
    Type: Pass
    Assign: {failed: "{% $states.input.next != 'Done' %}"}
    Next: Advance tracking

  Advance tracking:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'track'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {next: Done}, Next: Next tracking step}] # The sweep tries again.
    Next: Next tracking step

  Next tracking step:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Track' %}", Next: Track}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait for tracking}
      - {Condition: "{% $failed %}", Next: Failed}
    Default: Done

  Wait for tracking:
    Type: Wait
    Seconds: "{% $states.input.seconds %}"
    Next: Advance tracking

  Track:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance tracking}]
    Next: Advance tracking

  Done:
    Type: Succeed

  Failed:
    Type: Fail
    Error: RunFailed
    Cause: "`nestling show RUN` gives the reason."
