# No YAML anchors: CloudFormation does not promise to resolve them in a definition file.
#
# A step with a job has four states. The step itself calls the function, which reads the record and answers with
# a move. "After <step>" follows that move: on to the next step, to the job, or to a wait. The job and the wait
# both lead back to the step, which asks SageMaker how things stand. A job's TimeoutSeconds allows the longest
# max_minutes, and a day to find capacity.
Comment: >-
  One release. A step that has finished lets the execution pass. Compilation and endpoints have no .sync form,
  so they are polled.
QueryLanguage: JSONata
TimeoutSeconds: 2592000
StartAt: Compile
States:
  Compile:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'compile'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Compile
  After Compile:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Verify}
      - {Condition: "{% $states.input.next = 'Compile' %}", Next: Compile job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to compile}
    Default: Outcome
  Compile job:
    Type: Task
    Resource: arn:${Partition}:states:::aws-sdk:sagemaker:createCompilationJob
    Arguments: "{% $states.input.request %}"
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Compile}]
    Next: Compile
  Wait to compile: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Compile}

  Verify:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, $states.input, {'action': 'verify'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Verify
  After Verify:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Advance' %}", Next: Deploy}
      - {Condition: "{% $states.input.next = 'Verify' %}", Next: Verify job}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to verify}
    Default: Outcome
  Verify job:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Verify}]
    Next: Verify
  Wait to verify: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Verify}

  Deploy:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, {'action': 'deploy'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: After Deploy
  After Deploy:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Check' %}", Next: Check}
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait to deploy}
    Default: Outcome
  Wait to deploy: {Type: Wait, Seconds: "{% $states.input.seconds %}", Next: Deploy}

  Check:
    Type: Task
    Resource: arn:${Partition}:states:::lambda:invoke
    Arguments:
      FunctionName: ${StepsFunction}
      Payload: "{% $merge([$states.context.Execution.Input, {'action': 'check'}]) %}"
    Output: "{% $states.result.Payload %}"
    Retry:
      - {ErrorEquals: [Lambda.TooManyRequestsException, Lambda.SdkClientException], BackoffRate: 2.0, MaxAttempts: 11}
      - {ErrorEquals: [States.ALL], BackoffRate: 3.0, MaxAttempts: 4}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Record failure}]
    Next: Outcome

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
    Next: Outcome

  # After a failure, Deploy puts the endpoint back if the release had reached it.
  Outcome:
    Type: Choice
    Choices:
      - {Condition: "{% $states.input.next = 'Done' %}", Next: Done}
      - {Condition: "{% $states.input.next = 'Deploy' %}", Next: Deploy}
    Default: Failed

  Done:
    Type: Succeed

  Failed:
    Type: Fail
    Error: ReleaseFailed
    Cause: "`nestling releases` gives the reason."
