Transform: AWS::Serverless-2016-10-31
Parameters:
  Greeting:
    Type: String
Globals:
  Function:
    Runtime: python3.12
    Timeout: 20
    Layers: [!Ref Layer]
    Environment:
      Variables:
        GREETING: !Ref Greeting
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    Properties:
      BucketName: tiny-bucket
      VersioningConfiguration: {Status: Enabled}
      NotificationConfiguration:
        EventBridgeConfiguration: {EventBridgeEnabled: true}
  Seen:
    Type: AWS::SQS::Queue
    Properties: {QueueName: seen}
  DeadLetters:
    Type: AWS::SQS::Queue
    Properties: {QueueName: dead-letters}
  Layer:
    Type: AWS::Serverless::LayerVersion
    Properties: {ContentUri: ./layer/}
  Function:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: tiny
      CodeUri: .
      Handler: handler.handle
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      EventInvokeConfig: {MaximumRetryAttempts: 1}
      Policies:
        - Statement:
            - Effect: Allow
              Action: s3:GetObject
              Resource: arn:aws:s3:::tiny-bucket/open/*
            - Effect: Allow
              Action: sagemaker:DescribeModelPackageGroup
              Resource: !Sub arn:aws:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package-group/open-*
            - Effect: Allow
              Action: cloudwatch:PutMetricData
              Resource: "*"
              Condition: {StringEquals: {cloudwatch:namespace: Open}}
            - Effect: Allow
              Action: [cloudwatch:PutMetricAlarm, cloudwatch:DeleteAlarms]
              Resource: arn:aws:cloudwatch:*:*:alarm:open-*
            - {Effect: Allow, Action: application-autoscaling:DeregisterScalableTarget, Resource: "*"}
      Events:
        Poison:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.s3]
              detail: {object: {key: [{suffix: .poison}]}}
        Api:
          Type: Api
          Properties:
            Path: /hello
            Method: get
            Auth: {Authorizer: AWS_IAM}
  Watch:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        $or:
          - detail-type: [SageMaker Model Package State Change]
            detail: {ModelPackageGroupName: [watched]}
          - detail-type: [Object Created]
            detail: {object: {key: [{prefix: watched/}]}}
      Targets: [{Id: seen, Arn: !GetAtt Seen.Arn}]
  JobRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: tiny-jobs
      AssumeRolePolicyDocument:
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: sagemaker.amazonaws.com}}]
      Policies:
        - PolicyName: bucket
          PolicyDocument:
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: [arn:aws:s3:::tiny-bucket, arn:aws:s3:::tiny-bucket/jobs/*]
  Machine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: tiny
      DefinitionUri: machine.asl.yaml
      DefinitionSubstitutions:
        Function: !GetAtt Function.Arn
      Policies:
        - LambdaInvokePolicy: {FunctionName: !Ref Function}
        - Statement:
            - Effect: Allow
              Action:
                - sagemaker:CreateProcessingJob
                - sagemaker:DescribeProcessingJob
                - sagemaker:StopProcessingJob
                - sagemaker:AddTags
                - sagemaker:ListTags
              Resource: !Sub arn:aws:sagemaker:${AWS::Region}:${AWS::AccountId}:processing-job/job-*
            - Effect: Allow
              Action: [events:PutRule, events:PutTargets, events:DescribeRule]
              Resource: arn:aws:events:*:*:rule/StepFunctionsGetEventsForSageMakerProcessingJobsRule
            - Effect: Allow
              Action: iam:PassRole
              Resource: !GetAtt JobRole.Arn
              Condition: {StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}}
Outputs:
  Api:
    Value: !Ref ServerlessRestApi
