# No YAML anchors: CloudFormation does not promise to resolve them in a definition file.
Comment: >-
  One release. Advance reads the project's history and sends the execution to the first step that is not
  done. Compilation and endpoints have no .sync form, so they are polled through Wait.
QueryLanguage: JSONata
TimeoutSeconds: 2592000
StartAt: Advance
States:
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
      - {Condition: "{% $states.input.next = 'Wait' %}", Next: Wait}
      - {Condition: "{% $states.input.next = 'Compile' %}", Next: Compile}
      - {Condition: "{% $states.input.next = 'Verify' %}", Next: Verify}
      - {Condition: "{% $states.input.next = 'Deploy' %}", Next: Deploy}
      - {Condition: "{% $states.input.next = 'Check' %}", Next: Check}
      - {Condition: "{% $states.input.next = 'Done' %}", Next: Done}
    Default: Failed

  Wait:
    Type: Wait
    Seconds: "{% $states.input.seconds %}"
    Next: Advance

  Compile:
    Type: Task
    Resource: arn:${Partition}:states:::aws-sdk:sagemaker:createCompilationJob
    Arguments: "{% $states.input.request %}"
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

  Verify:
    Type: Task
    Resource: arn:${Partition}:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $states.input.request %}"
    TimeoutSeconds: 518400 # The longest max_minutes, and a day to find capacity.
    Output: {caught: null}
    Catch: [{ErrorEquals: [States.ALL], Output: {caught: "{% $states.errorOutput %}"}, Next: Advance}]
    Next: Advance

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
    Next: Next step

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
    Next: Next step

  # It goes on to Deploy where the endpoint has to be put back.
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

  Done:
    Type: Succeed

  Failed:
    Type: Fail
    Error: ReleaseFailed
    Cause: "`nestling releases` gives the reason."
