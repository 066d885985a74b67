QueryLanguage: JSONata
StartAt: Call
States:
  Call:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Arguments:
      FunctionName: ${Function}
      Payload: "{% $states.input.event %}"
    Assign:
      job: "{% $states.input.job %}"
    Catch:
      - ErrorEquals: [OutOfSeed]
        Next: Caught
    Next: Process
  Process:
    Type: Task
    Resource: arn:aws:states:::sagemaker:createProcessingJob.sync
    Arguments: "{% $job %}"
    TimeoutSeconds: "{% $exists($job.Environment.PATIENCE) ? $number($job.Environment.PATIENCE) : 600 %}"
    End: true
  Caught:
    Type: Succeed
    Output: "{% $parse($states.input.Cause).errorMessage %}"
