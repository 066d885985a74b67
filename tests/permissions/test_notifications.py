import json

import pytest

from nestling.aws.notifier import Notifier


@pytest.mark.parametrize(("is_default", "option"), [(True, ""), (False, " --stack nestling")])
def test_a_notification_has_fields_and_commands_that_reach_its_own_stack(services, is_default, option):
    sqs, stack = services.clients["sqs"], services.stack.model_copy(update={"is_default": is_default})
    url = sqs.create_queue(QueueName="told")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    services.clients["sns"].subscribe(TopicArn=stack.topic, Protocol="sqs", Endpoint=arn)
    notifier = Notifier(services.clients, stack)
    notifier.notify("birds", "failed", "It failed.", ["`nestling retry r` goes on."], run="r", version=3)
    told = json.loads(sqs.receive_message(QueueUrl=url)["Messages"][0]["Body"])
    assert f"`nestling retry r{option}`" in told["Message"]
    fields = {name: each["Value"] for name, each in told["MessageAttributes"].items()}
    assert fields == {"stack": "nestling", "project": "birds", "news": "failed", "run": "r", "version": "3"}
