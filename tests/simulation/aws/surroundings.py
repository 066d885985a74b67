"""The services that are mostly told things: the topic, alarms, logs, autoscaling and STS."""

from tests.simulation.aws.session import ACCOUNT, refusal

PERSON = f"arn:aws:iam::{ACCOUNT}:user/operator"


class Surroundings:
    def __init__(self, world):
        self._world = world
        self.messages, self.alarms, self.scaled = [], set(), set()

    def publish(self, Subject, Message, MessageAttributes, TopicArn):
        attributes = {name: value["StringValue"] for name, value in MessageAttributes.items()}
        self.messages.append({**attributes, "text": Message, "time": self._world.scheduler.now()})
        return {}

    def put_metric_alarm(self, AlarmName, **alarm):
        self.alarms.add(AlarmName)

    def describe_alarms(self, AlarmNamePrefix):
        return {
            "MetricAlarms": [{"AlarmName": a} for a in sorted(self.alarms) if a.startswith(AlarmNamePrefix)]
        }

    def delete_alarms(self, AlarmNames):
        self.alarms -= set(AlarmNames)

    def register_scalable_target(self, ResourceId, **target):
        self.scaled.add(ResourceId)

    def describe_scalable_targets(self, ServiceNamespace, ResourceIds):
        return {"ScalableTargets": [{"ResourceId": name} for name in ResourceIds if name in self.scaled]}

    def deregister_scalable_target(self, ResourceId, **target):
        if ResourceId not in self.scaled:
            raise refusal("ObjectNotFoundException")
        self.scaled.remove(ResourceId)

    def get_caller_identity(self):
        return {"Arn": PERSON}

    def describe_log_streams(self, **request):
        return {"logStreams": []}

    def filter_log_events(self, **request):
        return {"events": []}

    def _accept(self, **request):
        return {}

    put_metric_data = put_scaling_policy = _accept
    create_log_group = delete_log_group = put_retention_policy = put_metric_filter = _accept
