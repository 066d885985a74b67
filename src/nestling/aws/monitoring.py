"""The metrics and alarms that watch an endpoint."""

from typing import Any

from nestling.aws.clients import Clients, unless_duplicate, unless_missing
from nestling.aws.endpoints import VARIANT
from nestling.aws.stack import Stack


class Monitoring:
    def __init__(self, clients: Clients, stack: Stack) -> None:
        self._clients, self._stack = clients, stack

    def keep_logs(self, endpoint: str) -> str:
        """Make an endpoint's log group, which SageMaker would make to last for ever. Returns its name."""
        logs, group = self._clients["logs"], f"/aws/sagemaker/Endpoints/{endpoint}"
        with unless_duplicate():
            logs.create_log_group(logGroupName=group)
        logs.put_retention_policy(logGroupName=group, retentionInDays=self._stack.log_retention_days)
        return group

    def publish_predictions(self, project: str) -> None:
        """Turn the line that the endpoint logs for each prediction into metrics. Some lack `review`."""
        logs, group = self._clients["logs"], self.keep_logs(self._stack.resource(project))
        for field in ("confidence", "unknown", "review"):
            logs.put_metric_filter(
                logGroupName=group,
                filterName=field,
                filterPattern='{ $.event = "prediction" }',
                metricTransformations=[
                    {
                        "metricNamespace": self._namespace,
                        "metricName": f"{project} {field}",
                        "metricValue": f"$.{field}",
                    }
                ],
            )

    def watch_errors(self, project: str, config: str) -> str:
        """An alarm on one config's server errors, so that the old fleet's cannot roll back the new one."""
        dimensions = {
            "EndpointName": self._stack.resource(project),
            "VariantName": VARIANT,
            "EndpointConfigName": config,
        }
        self._put(
            project,
            AlarmName=self.error_alarm(config),
            AlarmDescription=f"The endpoint of project {project} is failing requests.",
            Namespace="AWS/SageMaker",
            MetricName="Invocation5XXErrors",
            Dimensions=[{"Name": name, "Value": value} for name, value in dimensions.items()],
            Statistic="Average",
            Period=60,
            Threshold=0.01,
        )
        return self.error_alarm(config)

    def watch_unknowns(self, project: str, max_rate: float) -> None:
        if max_rate >= 1:
            self.delete([self.unknown_alarm(project)])
            return
        self._put(
            project,
            AlarmName=self.unknown_alarm(project),
            AlarmDescription=f"Project {project} is being sent images unlike those that it was trained on.",
            Namespace=self._namespace,
            MetricName=f"{project} unknown",
            Statistic="Average",
            Period=900,
            Threshold=max_rate,
        )

    def error_alarm(self, config: str) -> str:
        return f"{config}.errors"

    def unknown_alarm(self, project: str) -> str:
        return f"{self._stack.resource(project)}.unknown"

    def existing(self, alarms: list[str]) -> list[str]:
        found = self._clients.pages(
            "cloudwatch", "describe_alarms", "MetricAlarms", AlarmNamePrefix=f"{self._stack.name}-"
        )
        return [alarm["AlarmName"] for alarm in found if alarm["AlarmName"] in alarms]

    def delete(self, alarms: list[str]) -> None:
        for alarm in alarms:
            with unless_missing():
                self._clients["cloudwatch"].delete_alarms(AlarmNames=[alarm])

    @property
    def _namespace(self) -> str:
        return f"nestling/{self._stack.name}/endpoints"

    def _put(self, project: str, **alarm: Any) -> None:
        self._clients["cloudwatch"].put_metric_alarm(
            **alarm,
            EvaluationPeriods=1,
            ComparisonOperator="GreaterThanThreshold",
            TreatMissingData="notBreaching",
            AlarmActions=[self._stack.topic],
            Tags=self._stack.tags(project),
        )
