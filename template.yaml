AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: >-
  nestling: an uploaded manifest of labelled images becomes a trained, checked, approved and served classifier.
  Name the stack with up to 20 lower-case letters, digits and hyphens.

Parameters:
  BucketName:
    Type: String
    Default: ""
    Description: A name for the new bucket. Empty means <stack>-<account>-<region>.
  ImageBuckets:
    Type: CommaDelimitedList
    Default: ""
    Description: Other buckets that manifests may take images or weights from.
  NotificationEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the notification topic.
  BakeSeconds:
    Type: Number
    Default: 300
    MinValue: 0
    MaxValue: 3600
    Description: How long alarms watch each stage of an endpoint update.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: The ARN of a policy that bounds every role.
  KmsKeyArn:
    Type: String
    Default: ""
    Description: A key for the bucket, the table, and the volumes and outputs of jobs and endpoints.
  SubnetIds:
    Type: String
    Default: ""
    AllowedPattern: "([-0-9a-zA-Z]+(,[-0-9a-zA-Z]+){1,15})?"
    ConstraintDescription: must name 2 to 16 subnets in at least two availability zones, as an endpoint needs
    Description: Two or more subnets for jobs and endpoints, with commas between. They need SecurityGroupIds too.
  SecurityGroupIds:
    Type: String
    Default: ""
    AllowedPattern: "([-0-9a-zA-Z]+(,[-0-9a-zA-Z]+){0,4})?"
    ConstraintDescription: must name 1 to 5 security groups, with commas and no spaces between
    Description: Security groups for jobs and endpoints, with commas between.
  CostTags:
    Type: String
    Default: ""
    AllowedPattern: "([^=,]+=[^,]*(,[^=,]+=[^,]*)*)?"
    Description: Tags for every job, model and endpoint, such as team=vision,cost-centre=42.
  WheelsPrefix:
    Type: String
    Default: ""
    AllowedPattern: "(wheels/(.+/)?)?"
    Description: wheels/, if wheels are staged there for jobs and endpoints that have no internet.
  MlflowTrackingUri:
    Type: String
    Default: ""
    Description: An MLflow server's URI or SageMaker ARN, for projects that name none. Empty means no tracking.
  SetApiLogRole:
    Type: String
    Default: "true"
    AllowedValues: ["false", "true"]
    Description: API Gateway logs with one role for the whole account and region. Say false to keep the one that it has.
  IsDefaultStack:
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
    Description: Whether commands reach this stack without --stack. Only `nestling up` says true.
  Tracing:
    Type: String
    Default: "false"
    AllowedValues: ["false", "true"]
    Description: Whether the functions and state machines send traces to X-Ray.

Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Equals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds too.

Conditions:
  HasBucketName: !Not [!Equals [!Ref BucketName, ""]]
  HasImageBuckets: !Not [!Equals [!Select [0, !Ref ImageBuckets], ""]]
  HasEmail: !Not [!Equals [!Ref NotificationEmail, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  Traced: !Equals [!Ref Tracing, "true"]
  SetsApiLogRole: !Equals [!Ref SetApiLogRole, "true"]
  HasVpc: !Not [!Equals [!Ref SubnetIds, ""]]

Mappings:
  # The accounts that hold SageMaker's TensorFlow and scikit-learn images. A test compares them with the SDK's.
  ImageAccounts:
    af-south-1: {Training: "626614931356", Serving: "510948584623"}
    ap-east-1: {Training: "871362719292", Serving: "651117190479"}
    ap-northeast-1: {Training: "763104351884", Serving: "354813040037"}
    ap-northeast-2: {Training: "763104351884", Serving: "366743142698"}
    ap-northeast-3: {Training: "364406365360", Serving: "867004704886"}
    ap-south-1: {Training: "763104351884", Serving: "720646828776"}
    ap-south-2: {Training: "772153158452", Serving: "628508329040"}
    ap-southeast-1: {Training: "763104351884", Serving: "121021644041"}
    ap-southeast-2: {Training: "763104351884", Serving: "783357654285"}
    ap-southeast-3: {Training: "907027046896", Serving: "951798379941"}
    ap-southeast-4: {Training: "457447274322", Serving: "106583098589"}
    ca-central-1: {Training: "763104351884", Serving: "341280168497"}
    ca-west-1: {Training: "204538143572", Serving: "190319476487"}
    cn-north-1: {Training: "727897471807", Serving: "450853457545"}
    cn-northwest-1: {Training: "727897471807", Serving: "451049120500"}
    eu-central-1: {Training: "763104351884", Serving: "492215442770"}
    eu-central-2: {Training: "380420809688", Serving: "680994064768"}
    eu-north-1: {Training: "763104351884", Serving: "662702820516"}
    eu-south-1: {Training: "692866216735", Serving: "978288397137"}
    eu-south-2: {Training: "503227376785", Serving: "104374241257"}
    eu-west-1: {Training: "763104351884", Serving: "141502667606"}
    eu-west-2: {Training: "763104351884", Serving: "764974769150"}
    eu-west-3: {Training: "763104351884", Serving: "659782779980"}
    il-central-1: {Training: "780543022126", Serving: "898809789911"}
    me-central-1: {Training: "914824155844", Serving: "272398656194"}
    me-south-1: {Training: "217643126080", Serving: "801668240914"}
    sa-east-1: {Training: "763104351884", Serving: "737474898029"}
    us-east-1: {Training: "763104351884", Serving: "683313688378"}
    us-east-2: {Training: "763104351884", Serving: "257758044811"}
    us-gov-east-1: {Training: "446045086412", Serving: "237065988967"}
    us-gov-west-1: {Training: "442386744353", Serving: "414596584902"}
    us-west-1: {Training: "763104351884", Serving: "746614075791"}
    us-west-2: {Training: "763104351884", Serving: "246618743249"}

Globals:
  Function:
    Runtime: python3.12
    Architectures: [x86_64]
    MemorySize: 512
    Timeout: 120
    Tracing: !If [Traced, Active, PassThrough]
    Layers: [!Ref DependenciesLayer]
    PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
    LoggingConfig:
      LogGroup: !Ref FunctionLogs
    Environment:
      Variables:
        # boto3 ignores this while it is empty. It is declared since `sam local` passes on no other variables.
        AWS_ENDPOINT_URL: ""
        # nestling.aws.stack.Stack reads the rest.
        NESTLING_NAME: !Ref AWS::StackName
        NESTLING_REGION: !Ref AWS::Region
        NESTLING_BUCKET: !Ref Bucket
        NESTLING_TABLE: !Ref RunIndex
        NESTLING_TOPIC: !Ref Notifications
        NESTLING_TRAIN_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-train
        NESTLING_RELEASE_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-release
        NESTLING_JOB_ROLE: !GetAtt JobRole.Arn
        NESTLING_SCRIPT_ROLE: !GetAtt ScriptRole.Arn
        NESTLING_ENDPOINT_ROLE: !GetAtt EndpointRole.Arn
        NESTLING_TRAINING_REGISTRY: !Sub
          - ${Account}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}
          - Account: !FindInMap [ImageAccounts, !Ref AWS::Region, Training]
        NESTLING_SERVING_REGISTRY: !Sub
          - ${Account}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}
          - Account: !FindInMap [ImageAccounts, !Ref AWS::Region, Serving]
        NESTLING_BAKE_SECONDS: !Ref BakeSeconds
        NESTLING_LOG_RETENTION_DAYS: !Ref LogRetentionDays
        NESTLING_KMS_KEY: !Ref KmsKeyArn
        NESTLING_SUBNETS: !Ref SubnetIds
        NESTLING_SECURITY_GROUPS: !Ref SecurityGroupIds
        NESTLING_COST_TAGS: !Ref CostTags
        NESTLING_WHEELS: !Ref WheelsPrefix
        NESTLING_MLFLOW_URI: !Ref MlflowTrackingUri
        NESTLING_IS_DEFAULT: !Ref IsDefaultStack

Resources:
  # Storage

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate # An empty bucket left by a failed create would block the next.
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !If [HasBucketName, !Ref BucketName, !Sub "${AWS::StackName}-${AWS::AccountId}-${AWS::Region}"]
      VersioningConfiguration: {Status: Enabled}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - BucketKeyEnabled: true
            ServerSideEncryptionByDefault: !If
              - HasKey
              - {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}
              - {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LoggingConfiguration: {DestinationBucketName: !Ref AccessLogs, LogFilePrefix: bucket/}
      NotificationConfiguration:
        EventBridgeConfiguration: {EventBridgeEnabled: true}
      LifecycleConfiguration:
        # Manifests and images keep every version, since a run names the one that it read.
        Rules:
          - {Id: unfinished-uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}}
          - {Id: checkpoints, Status: Enabled, Prefix: checkpoints/, ExpirationInDays: 14, NoncurrentVersionExpiration: {NoncurrentDays: 1}}
          # The watch function removes captures first. This holds after the stack has gone.
          - {Id: traffic, Status: Enabled, Prefix: traffic/, ExpirationInDays: 31, NoncurrentVersionExpiration: {NoncurrentDays: 1}}
          - {Id: old-batches, Status: Enabled, Prefix: batches/, NoncurrentVersionExpiration: {NoncurrentDays: 1}}
          - {Id: old-evaluations, Status: Enabled, Prefix: evaluations/, NoncurrentVersionExpiration: {NoncurrentDays: 1}}
          - {Id: old-run-records, Status: Enabled, Prefix: runs/, NoncurrentVersionExpiration: {NoncurrentDays: 30}}
          - {Id: old-project-records, Status: Enabled, Prefix: projects/, NoncurrentVersionExpiration: {NoncurrentDays: 90}}
          - {Id: old-cache, Status: Enabled, Prefix: cache/, NoncurrentVersionExpiration: {NoncurrentDays: 7}}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: RequireTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  AccessLogs:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption: # S3 cannot deliver logs to a bucket that uses KMS.
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules: [{Id: old-logs, Status: Enabled, ExpirationInDays: !Ref LogRetentionDays}]

  AccessLogsPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref AccessLogs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: logging.s3.amazonaws.com}
            Action: s3:PutObject
            Resource: !Sub ${AccessLogs.Arn}/bucket/*
            Condition: {StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}}
          - Sid: RequireTls
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt AccessLogs.Arn, !Sub "${AccessLogs.Arn}/*"]
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  # An index of the run records in the bucket. The sweep rebuilds it.
  RunIndex:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: project, AttributeType: S}
        - {AttributeName: position, AttributeType: S}
      KeySchema:
        - {AttributeName: project, KeyType: HASH}
        - {AttributeName: position, KeyType: RANGE}
      SSESpecification: !If [HasKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]

  # Functions. The Makefile builds their code and the layer.

  DependenciesLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: x86_64}
    Properties:
      ContentUri: functions
      CompatibleRuntimes: [python3.12]
      CompatibleArchitectures: [x86_64]
      RetentionPolicy: Delete

  FunctionLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      LogGroupName: !Sub /nestling/${AWS::StackName}/functions
      RetentionInDays: !Ref LogRetentionDays

  OnManifestFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-on-manifest
      CodeUri: .
      Handler: functions.on_manifest.handler
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Policies:
        - !Ref BasePolicy
        - Statement:
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-train
      Events:
        Uploaded:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.s3]
              detail-type: [Object Created]
              detail:
                bucket: {name: [!Ref Bucket]}
                object: {key: [{prefix: manifests/}]}
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}

  OnDecisionFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-on-decision
      CodeUri: .
      Handler: functions.on_decision.handler
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Policies: [!Ref BasePolicy, !Ref DecisionsPolicy]
      Events:
        Decided:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.sagemaker]
              detail-type: [SageMaker Model Package State Change]
              detail:
                ModelPackageGroupName: [{prefix: !Sub "${AWS::StackName}-"}]
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}

  TrainStepsFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-train-steps
      CodeUri: .
      Handler: functions.train_steps.handler
      MemorySize: 3008 # Plan holds a manifest of up to a million rows.
      Timeout: 900
      Policies:
        - !Ref BasePolicy
        - !Ref RunsPolicy
        - !Ref DecisionsPolicy
        - !Ref JobsPolicy
        - !If [HasImageBuckets, !Ref ImageBucketsPolicy, !Ref AWS::NoValue]
        - Statement:
            - Effect: Allow
              Action: s3:PutObject
              Resource:
                - !Sub ${Bucket.Arn}/code/*
                - !Sub ${Bucket.Arn}/projects/*/edits.json.gz
                - !Sub ${Bucket.Arn}/projects/*/results/*
                - !Sub ${Bucket.Arn}/projects/*/task.json
                - !Sub ${Bucket.Arn}/suggestions/*/labels.json
            - Effect: Allow # It copies a script's inputs in, and removes them when the job has ended.
              Action: [s3:AbortMultipartUpload, s3:DeleteObjectVersion, s3:PutObject]
              Resource: !Sub ${Bucket.Arn}/checkpoints/*/sandbox-*/input/*
            - Effect: Allow # A student's copies of unlabelled images go once it is trained.
              Action: s3:DeleteObjectVersion
              Resource: !Sub ${Bucket.Arn}/traffic/*/students/*
            - Effect: Allow # A warm start reads what its parents were tuned on.
              Action: sagemaker:ListTags
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:hyper-parameter-tuning-job/${AWS::StackName}-*
            - Effect: Allow # The registry looks at a version's image as its caller.
              Action: [ecr:BatchGetImage, ecr:DescribeImages]
              Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/sagemaker-scikit-learn
            - Effect: Allow
              Action:
                - sagemaker:AddTags
                - sagemaker:CreateModelPackage
                - sagemaker:CreateModelPackageGroup
                - sagemaker:UpdateModelPackage
              Resource:
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${AWS::StackName}-*
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package-group/${AWS::StackName}-*

  ReleaseStepsFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-release-steps
      CodeUri: .
      Handler: functions.release_steps.handler
      Timeout: 600
      Policies:
        - !Ref BasePolicy
        - !Ref DecisionsPolicy
        - !Ref JobsPolicy
        - !Ref EndpointRemovalPolicy
        - Statement:
            - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/code/*"}
            - {Effect: Allow, Action: dynamodb:Query, Resource: !GetAtt RunIndex.Arn} # For a run whose record is lost.
            - Effect: Allow
              Action:
                - sagemaker:AddTags
                - sagemaker:CreateEndpoint
                - sagemaker:CreateEndpointConfig
                - sagemaker:CreateModel
                - sagemaker:DescribeEndpointConfig
                - sagemaker:InvokeEndpoint
                - sagemaker:UpdateEndpoint
                - sagemaker:UpdateEndpointWeightsAndCapacities
              Resource:
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${AWS::StackName}-*
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint-config/${AWS::StackName}-*
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model/${AWS::StackName}-*
            - Effect: Allow
              Action: iam:PassRole
              Resource: !GetAtt EndpointRole.Arn
              Condition: {StringEquals: {"iam:PassedToService": sagemaker.amazonaws.com}}
            - Effect: Allow
              Action: cloudwatch:TagResource
              Resource: !Sub arn:${AWS::Partition}:cloudwatch:${AWS::Region}:${AWS::AccountId}:alarm:${AWS::StackName}-*
            - Effect: Allow
              Action: [logs:CreateLogGroup, logs:PutMetricFilter, logs:PutRetentionPolicy]
              Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/Endpoints/${AWS::StackName}-*
            - Effect: Allow
              Action: [application-autoscaling:PutScalingPolicy, application-autoscaling:RegisterScalableTarget]
              Resource: !Sub arn:${AWS::Partition}:application-autoscaling:${AWS::Region}:${AWS::AccountId}:scalable-target/*
            - Effect: Allow
              Action: iam:CreateServiceLinkedRole
              Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/sagemaker.application-autoscaling.amazonaws.com/*
            - Effect: Allow # Auto scaling makes alarms of its own with its caller's rights, and its guide asks for "*".
              Action: cloudwatch:PutMetricAlarm
              Resource: "*"

  SweepFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sweep
      CodeUri: .
      Handler: functions.sweep.handler
      Timeout: 280
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Policies: [!Ref BasePolicy, !Ref RunsPolicy, !Ref DecisionsPolicy, !Ref JobsPolicy, !Ref EndpointRemovalPolicy]
      Events:
        Often:
          Type: Schedule
          Properties:
            Schedule: rate(5 minutes)
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}

  WatchFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-watch
      CodeUri: .
      Handler: functions.watch.handler
      MemorySize: 1769
      Timeout: 840
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Policies:
        - !Ref BasePolicy
        - !Ref JobsPolicy
        - Statement:
            - Effect: Allow
              Action: s3:PutObject
              Resource:
                - !Sub ${Bucket.Arn}/code/*
                - !Sub ${Bucket.Arn}/traffic/*/checks/*/order.json
                - !Sub ${Bucket.Arn}/traffic/*/watch.json
            - {Effect: Allow, Action: [s3:DeleteObject, s3:DeleteObjectVersion], Resource: !Sub "${Bucket.Arn}/traffic/*"}
            - {Effect: Allow, Action: dynamodb:Query, Resource: !GetAtt RunIndex.Arn} # For a run whose record is lost.
            - Effect: Allow
              Action: [sagemaker:AddTags, sagemaker:CreateProcessingJob]
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:processing-job/${AWS::StackName}-*
            - Effect: Allow
              Action: iam:PassRole
              Resource: !GetAtt JobRole.Arn
              Condition: {StringEquals: {"iam:PassedToService": sagemaker.amazonaws.com}}
      Events:
        Often:
          Type: Schedule
          Properties:
            Schedule: rate(15 minutes)
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}

  ApiFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-api
      CodeUri: .
      Handler: functions.api.app.app
      MemorySize: 1769
      Timeout: 29
      Policies:
        - !Ref BasePolicy
        - !Ref RunsPolicy
        - !Ref DecisionsPolicy
        - !Ref JobsPolicy
        - Statement:
            - Effect: Allow
              Action: s3:PutObject
              Resource:
                - !Sub ${Bucket.Arn}/manifests/*
                - !Sub ${Bucket.Arn}/overrides/*
                # No route takes settings but a policy. The rest are those that an earlier run was allowed.
                - !Sub ${Bucket.Arn}/projects/*/overrides/*
                - !Sub ${Bucket.Arn}/projects/*/edits.json.gz
                - !Sub ${Bucket.Arn}/suggestions/*/labels.json
            - Effect: Allow
              Action: sagemaker:UpdateModelPackage
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${AWS::StackName}-*
            - Effect: Allow
              Action: [sagemaker:DescribeEndpoint, sagemaker:InvokeEndpoint]
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${AWS::StackName}-*
            - Effect: Allow
              Action: [logs:DescribeLogStreams, logs:GetLogEvents]
              Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/*Jobs*
      Events:
        Read:
          Type: Api
          Properties: {RestApiId: !Ref Api, Path: "/{proxy+}", Method: GET}
        Act:
          Type: Api
          Properties: {RestApiId: !Ref Api, Path: "/{proxy+}", Method: POST}

  Api:
    Type: AWS::Serverless::Api
    Properties:
      StageName: v1
      OpenApiVersion: 3.0.1
      EndpointConfiguration: {Type: REGIONAL}
      Auth: {DefaultAuthorizer: AWS_IAM, InvokeRole: NONE}
      MethodSettings:
        - {ResourcePath: "/*", HttpMethod: "*", ThrottlingRateLimit: 100, ThrottlingBurstLimit: 200}
      AccessLogSetting:
        DestinationArn: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${ApiLogs}
        Format: >-
          {"id": "$context.requestId", "time": "$context.requestTime", "by": "$context.identity.userArn",
          "from": "$context.identity.sourceIp", "method": "$context.httpMethod", "path": "$context.path",
          "status": "$context.status"}

  ApiLogs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    # A stage is refused until the account has its role, and DependsOn cannot name a conditional resource.
    Metadata: {After: !If [SetsApiLogRole, !Ref ApiAccount, ""]}
    Properties:
      LogGroupName: !Sub /nestling/${AWS::StackName}/api
      RetentionInDays: !Ref LogRetentionDays

  # Both outlive the stack, since the region's other APIs may have come to log through them.
  ApiAccount:
    Type: AWS::ApiGateway::Account
    Condition: SetsApiLogRole
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      CloudWatchRoleArn: !GetAtt ApiLogRole.Arn

  ApiLogRole:
    Type: AWS::IAM::Role
    Condition: SetsApiLogRole
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: apigateway.amazonaws.com}, Action: sts:AssumeRole}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonAPIGatewayPushToCloudWatchLogs"]

  # State machines

  TrainMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-train
      DefinitionUri: statemachines/train.asl.yaml
      DefinitionSubstitutions:
        Partition: !Ref AWS::Partition
        StepsFunction: !GetAtt TrainStepsFunction.Arn
      Tracing: {Enabled: !If [Traced, true, false]}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      Policies:
        - !Ref JobsPolicy
        - !Ref StartJobsPolicy
        - !If [Traced, !Sub "arn:${AWS::Partition}:iam::aws:policy/AWSXrayWriteOnlyAccess", !Ref AWS::NoValue]
        - Statement:
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt TrainStepsFunction.Arn}

  ReleaseMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-release
      DefinitionUri: statemachines/release.asl.yaml
      DefinitionSubstitutions:
        Partition: !Ref AWS::Partition
        StepsFunction: !GetAtt ReleaseStepsFunction.Arn
      Tracing: {Enabled: !If [Traced, true, false]}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      Policies:
        - !Ref JobsPolicy
        - !Ref StartJobsPolicy
        - !If [Traced, !Sub "arn:${AWS::Partition}:iam::aws:policy/AWSXrayWriteOnlyAccess", !Ref AWS::NoValue]
        - Statement:
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt ReleaseStepsFunction.Arn}

  # Permissions, one policy for each thing that can be done

  BasePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read the bucket, and tell people what happened
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:GetObjectVersion, s3:ListBucket, s3:ListBucketVersions]
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
          - {Effect: Allow, Action: sns:Publish, Resource: !Ref Notifications}
          - {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey*], Resource: !GetAtt NotificationsKey.Arn}
          - !If
            - HasKey
            - {Effect: Allow, Action: [kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:GenerateDataKey], Resource: !Ref KmsKeyArn}
            - !Ref AWS::NoValue

  RunsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Record runs, and start and watch their executions
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:PutObject
            Resource: [!Sub "${Bucket.Arn}/runs/*", !Sub "${Bucket.Arn}/projects/*/deleted/*"]
          - {Effect: Allow, Action: [dynamodb:DeleteItem, dynamodb:PutItem, dynamodb:Query], Resource: !GetAtt RunIndex.Arn}
          - Effect: Allow
            Action: [states:DescribeExecution, states:StartExecution, states:StopExecution]
            Resource:
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-train
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-train:*

  DecisionsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read the registry, log decisions, and start and watch releases
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/projects/*/history.json"}
          - Effect: Allow
            Action: [sagemaker:DescribeModelPackage, sagemaker:ListModelPackages]
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${AWS::StackName}-*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package-group/${AWS::StackName}-*
          - Effect: Allow
            Action: [states:DescribeExecution, states:StartExecution]
            Resource:
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-release
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-release:*

  JobsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Watch and stop this stack's jobs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sagemaker:Describe*Job, sagemaker:ListTrainingJobsForHyperParameterTuningJob, sagemaker:Stop*Job]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:*-job/${AWS::StackName}-*

  StartJobsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Start this stack's jobs from a state machine
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - sagemaker:AddTags # A .sync task tags its job.
              - sagemaker:CreateCompilationJob
              - sagemaker:CreateHyperParameterTuningJob
              - sagemaker:CreateProcessingJob
              - sagemaker:CreateTrainingJob
            Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:*-job/${AWS::StackName}-*
          - {Effect: Allow, Action: sagemaker:ListTags, Resource: "*"}
          - Effect: Allow
            Action: iam:PassRole
            Resource: [!GetAtt JobRole.Arn, !GetAtt ScriptRole.Arn]
            Condition: {StringEquals: {"iam:PassedToService": sagemaker.amazonaws.com}}
          - Effect: Allow
            Action: [events:DescribeRule, events:PutRule, events:PutTargets]
            Resource:
              - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/StepFunctionsGetEventsForSageMakerProcessingJobsRule
              - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/StepFunctionsGetEventsForSageMakerTrainingJobsRule
              - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/StepFunctionsGetEventsForSageMakerTuningJobsRule
          - !If
            - HasKey
            - {Effect: Allow, Action: [kms:CreateGrant, kms:DescribeKey], Resource: !Ref KmsKeyArn}
            - !Ref AWS::NoValue

  EndpointRemovalPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Delete this stack's endpoints, with their configs, models and scaling
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sagemaker:DeleteEndpoint, sagemaker:DescribeEndpoint]
            Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${AWS::StackName}-*
          - Effect: Allow
            Action: [sagemaker:DeleteEndpointConfig, sagemaker:DeleteModel]
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint-config/${AWS::StackName}-*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model/${AWS::StackName}-*
          - {Effect: Allow, Action: sagemaker:ListEndpointConfigs, Resource: "*"}
          - Effect: Allow
            Action: application-autoscaling:DeregisterScalableTarget
            Resource: !Sub arn:${AWS::Partition}:application-autoscaling:${AWS::Region}:${AWS::AccountId}:scalable-target/*
          - Effect: Allow # Auto scaling deletes its own alarms with its caller's rights, and its guide asks for "*".
            Action: [application-autoscaling:DescribeScalableTargets, cloudwatch:DeleteAlarms, cloudwatch:DescribeAlarms]
            Resource: "*"

  ImageBucketsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasImageBuckets
    Properties:
      Description: Read images from other buckets
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !Split
              - ","
              - !Sub
                - arn:${AWS::Partition}:s3:::${Names}
                - Names: !Join [",arn:*:s3:::", !Ref ImageBuckets]
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Split
              - ","
              - !Sub
                - arn:${AWS::Partition}:s3:::${Names}/*
                - Names: !Join ["/*,arn:*:s3:::", !Ref ImageBuckets]

  ContainerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What any SageMaker container needs to start, log and reach its network
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/*
          - {Effect: Allow, Action: [cloudwatch:PutMetricData, ecr:GetAuthorizationToken], Resource: "*"}
          - Effect: Allow
            Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource:
              - !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/tensorflow-training
              - !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/sagemaker-*
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:Encrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKeyArn
            - !Ref AWS::NoValue
          - !If
            - HasVpc
            - Effect: Allow
              Action:
                - ec2:CreateNetworkInterface
                - ec2:CreateNetworkInterfacePermission
                - ec2:DeleteNetworkInterface
                - ec2:DeleteNetworkInterfacePermission
                - ec2:DescribeDhcpOptions
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSecurityGroups
                - ec2:DescribeSubnets
                - ec2:DescribeVpcEndpoints
                - ec2:DescribeVpcs
              Resource: "*"
            - !Ref AWS::NoValue

  JobRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: sagemaker.amazonaws.com}, Action: sts:AssumeRole}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Ref ContainerPolicy
        - !If [HasImageBuckets, !Ref ImageBucketsPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: work
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/*"}
              - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt Bucket.Arn}
              # Split rebuilds a lost ledger from its earlier versions.
              - {Effect: Allow, Action: s3:ListBucketVersions, Resource: !GetAtt Bucket.Arn}
              - {Effect: Allow, Action: s3:GetObjectVersion, Resource: !Sub "${Bucket.Arn}/projects/*"}
              - Effect: Allow
                Action: [s3:AbortMultipartUpload, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/batches/*
                  - !Sub ${Bucket.Arn}/cache/*
                  - !Sub ${Bucket.Arn}/checkpoints/*
                  - !Sub ${Bucket.Arn}/compiled/*
                  - !Sub ${Bucket.Arn}/evaluations/*/output/*
                  - !Sub ${Bucket.Arn}/images/*/captured-*
                  - !Sub ${Bucket.Arn}/mlflow/*
                  - !Sub ${Bucket.Arn}/projects/*/hashes.json
                  - !Sub ${Bucket.Arn}/projects/*/splits*.ledger
                  - !Sub ${Bucket.Arn}/releases/*
                  - !Sub ${Bucket.Arn}/runs/*
                  - !Sub ${Bucket.Arn}/suggestions/*/output/*
                  - !Sub ${Bucket.Arn}/traffic/*/output/*
              # SageMaker mirrors the checkpoint folder, so a file that is replaced there is deleted here.
              - {Effect: Allow, Action: s3:DeleteObject, Resource: !Sub "${Bucket.Arn}/checkpoints/*"}
              # For the job that copies a run to MLflow.
              - Effect: Allow
                Action: [sagemaker:DescribeTrainingJob, sagemaker:ListTrainingJobsForHyperParameterTuningJob]
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:*-job/${AWS::StackName}-*
              - Effect: Allow
                Action: logs:GetLogEvents
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/*Jobs*
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/*
              - Effect: Allow
                Action:
                  - sagemaker:CallMlflowAppApi # An MLflow App takes this one, and a tracking server the others.
                  - sagemaker-mlflow:Create*
                  - sagemaker-mlflow:DeleteRun
                  - sagemaker-mlflow:Finalize*
                  - sagemaker-mlflow:Get*
                  - sagemaker-mlflow:List*
                  - sagemaker-mlflow:Log*
                  - sagemaker-mlflow:Search*
                  - sagemaker-mlflow:Set*
                  - sagemaker-mlflow:UpdateRun
                Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:mlflow-*
              # A job must not be able to change its own verdict, or the settings that judge it.
              - Effect: Deny
                Action: s3:PutObject
                Resource: [!Sub "${Bucket.Arn}/runs/*/run.json", !Sub "${Bucket.Arn}/runs/*/plan.json"]

  # For the training job of a user's script. nestling.core.storage.sandbox says why this confines it.
  ScriptRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: sagemaker.amazonaws.com}, Action: sts:AssumeRole}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref ContainerPolicy]
      Policies:
        - PolicyName: train
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
                Condition: {StringLike: {"s3:prefix": checkpoints/*/sandbox-*/*}}
              - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/checkpoints/*/sandbox-*/*"}
              - Effect: Allow
                Action: [s3:AbortMultipartUpload, s3:PutObject]
                Resource:
                  - !Sub ${Bucket.Arn}/checkpoints/*/sandbox-*/checkpoints/*
                  - !Sub ${Bucket.Arn}/checkpoints/*/sandbox-*/output/*
                  - !Sub ${Bucket.Arn}/runs/*/*/tensorboard/*
              - {Effect: Allow, Action: s3:DeleteObject, Resource: !Sub "${Bucket.Arn}/checkpoints/*/sandbox-*/checkpoints/*"}
              # A wildcard matches slashes too, so the last grant would reach into a run's other folders.
              - {Effect: Deny, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/runs/*/*/*/tensorboard/*"}

  EndpointRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: sagemaker.amazonaws.com}, Action: sts:AssumeRole}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref ContainerPolicy]
      Policies:
        - PolicyName: serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:GetObject
                Resource: [!Sub "${Bucket.Arn}/code/*", !Sub "${Bucket.Arn}/compiled/*", !Sub "${Bucket.Arn}/releases/*"]
              - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt Bucket.Arn}
              - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/traffic/*/captures/*"}
              - {Effect: Allow, Action: cloudwatch:DescribeAlarms, Resource: "*"} # For automatic rollback.

  # Telling people

  Notifications:
    Type: AWS::SNS::Topic
    Properties:
      KmsMasterKeyId: !Ref NotificationsKey

  # Alarms cannot publish to a topic under AWS's own key for SNS, whose policy cannot name them.
  NotificationsKey:
    Type: AWS::KMS::Key
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      Description: !Sub Encrypts the notifications of ${AWS::StackName}
      EnableKeyRotation: true
      PendingWindowInDays: 7
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {AWS: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}
            Action: kms:*
            Resource: "*"
          - Effect: Allow
            Principal: {Service: cloudwatch.amazonaws.com}
            Action: [kms:Decrypt, kms:GenerateDataKey*]
            Resource: "*"

  EmailSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties:
      TopicArn: !Ref Notifications
      Protocol: email
      Endpoint: !Ref NotificationEmail

  DeadLetters:
    Type: AWS::SQS::Queue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  DeadLettersPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeadLetters]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt DeadLetters.Arn
            Condition:
              ArnLike:
                aws:SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-*

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An event could not be handled. The sweep picks up its work; the queue holds the event.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Notifications]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Runs", "region": "${AWS::Region}", "stat": "Sum", "period": 3600,
            "metrics": [["nestling/${AWS::StackName}", "awaiting approval"], [".", "approved"], [".", "declined"], [".", "failed"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Releases", "region": "${AWS::Region}", "stat": "Sum", "period": 3600,
            "metrics": [["nestling/${AWS::StackName}", "live"], [".", "rolled back"], [".", "release failed"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Endpoint requests and errors", "region": "${AWS::Region}",
            "metrics": [[{"id": "requests", "expression": "SEARCH('{AWS/SageMaker,EndpointName,VariantName} ${AWS::StackName} (MetricName=\"Invocations\" OR MetricName=\"Invocation5XXErrors\")', 'Sum', 300)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Endpoint latency, p99 in microseconds", "region": "${AWS::Region}",
            "metrics": [[{"id": "latency", "expression": "SEARCH('{AWS/SageMaker,EndpointName,VariantName} ${AWS::StackName} MetricName=\"ModelLatency\"', 'p99', 300)"}]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Confidence and unknown rate", "region": "${AWS::Region}",
            "metrics": [[{"id": "answers", "expression": "SEARCH('{\"nestling/${AWS::StackName}/endpoints\"}', 'Average', 900)"}]]}},
          {"type": "metric", "width": 24, "height": 6, "properties": {
            "title": "Drift, where a check found any", "region": "${AWS::Region}", "yAxis": {"left": {"min": 0, "max": 1}},
            "metrics": [[{"id": "drift", "expression": "SEARCH('{\"nestling/${AWS::StackName}\",project} MetricName=\"drift\"', 'Maximum', 3600)"}]]}}
        ]}

Outputs:
  Bucket:
    Description: Upload manifests to manifests/<project>/ here.
    Value: !Ref Bucket
  AccessLogs:
    Value: !Ref AccessLogs
  ApiUrl:
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/v1
  NotificationTopic:
    Value: !Ref Notifications
  DeadLetterQueue:
    Value: !Ref DeadLetters
  TrainMachine:
    Value: !Ref TrainMachine
  ReleaseMachine:
    Value: !Ref ReleaseMachine
