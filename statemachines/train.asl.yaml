# No YAML anchors: CloudFormation does not promise to resolve them in a definition file.
#
# A step with a job has four states. The step itself calls the function, which reads the record and answers with
# a transition. "After <step>" follows it: on to the next step, to the job, or to a wait. The job and the wait
# both lead back to the step, which asks SageMaker how things stand. A job's TimeoutSeconds allows the longest
# max_minutes, and a day to find capacity.
Comment: >-
  One run. A step that has finished lets the execution pass, so a retry, a recovery and a cached step all take
  the same path.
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
    Next: After Plan
  After Plan:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Prepare}
    Default: Ended

  Prepare:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'prepare'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Prepare
  After Prepare:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Process}
      - {Condition: "{% $states.input.next = 'Prepare' %}", Next: Prepare job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to prepare}
    Default: Ended
  Prepare job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Prepare}]
    Next: Prepare
  Wait to prepare: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Prepare}

  Process:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'process'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Process
  After Process:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Select}
      - {Condition: "{% $states.input.next = 'Process' %}", Next: Process job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to process}
    Default: Ended
  Process job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Process}]
    Next: Process
  Wait to process: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Process}

  # Select and Reprocess are skipped unless model.prefer leaves the backbone configuration open.
  Select:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'select'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Select
  After Select:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Reprocess}
      - {Condition: "{% $states.input.next = 'Select' %}", Next: Select job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to select}
    Default: Ended
  Select job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Select}]
    Next: Select
  Wait to select: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Select}

  Reprocess:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'reprocess'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Reprocess
  After Reprocess:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Split}
      - {Condition: "{% $states.input.next = 'Reprocess' %}", Next: Reprocess job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to reprocess}
    Default: Ended
  Reprocess job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Reprocess}]
    Next: Reprocess
  Wait to reprocess: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Reprocess}

  Split:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'split'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Split
  After Split:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Train}
      - {Condition: "{% $states.input.next = 'Split' %}", Next: Split job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to split}
    Default: Ended
  Split job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Split}]
    Next: Split
  Wait to split: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Split}

  Train:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'train'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Train
  After Train:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Evaluate}
      - {Condition: "{% $states.input.next = 'Train' %}", Next: Train job}
      - {Condition: "{% $states.input.next = 'Tune' %}", Next: Tune job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to train}
    Default: Ended
  Train job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createTrainingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Train}]
    Next: Train
  Tune job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createHyperParameterTuningJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 2592000
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Train}]
    Next: Train
  Wait to train: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Train}

  Evaluate:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'evaluate'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Evaluate
  After Evaluate:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Gate}
      - {Condition: "{% $states.input.next = 'Evaluate' %}", Next: Evaluate job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to evaluate}
    Default: Ended
  Evaluate job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Evaluate}]
    Next: Evaluate
  Wait to evaluate: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Evaluate}

  # Gate and Register go back to Evaluate if another version has gone live since.
  Gate:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, {'action': 'gate'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Gate
  After Gate:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.passed %}", Next: Register}
      - {Condition: "{% $states.input.next = 'Gate' %}", Next: Decline}
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Evaluate}
    Default: Ended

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
    Next: After Register
  After Register:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to register}
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Evaluate}
    Default: Ended
  Wait to register: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Register}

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
    Next: Ended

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
    Next: Ended

  # The run's record is final by now. What follows logs it to MLflow, and cannot change how it ended.
  Ended:
    Type: Pass
    Assign: {failed: "{% $states.input.next != 'Done' %}"}
    Next: Track

  Track:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'track'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {next: Done}, Next: After Track}] # The sweep tries again.
    Next: After Track
  After Track:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Track' %}", Next: Track job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to track}
      - {Condition: "{% $failed %}", Next: Failed}
    Default: Done
  Track job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Track}]
    Next: Track
  Wait to track: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Track}

  Done:
    Type: Succeed

  Failed:
    Type: Fail
    Error: RunFailed
    Cause: "`nestling show RUN` gives the reason."
