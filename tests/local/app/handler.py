"""The test application's one function, which does what its event says."""

import json
import os
import time


class OutOfSeed(Exception):
    pass


def handle(event, context):
    if "httpMethod" in event:
        return {"statusCode": 200, "body": json.dumps(event["requestContext"]["identity"])}
    if event.get("raise") or event.get("source") == "aws.s3":
        print("about to raise")
        raise OutOfSeed("the feeder is empty")
    if event.get("exit"):
        os._exit(3)
    if call := event.get("call"):
        import boto3

        getattr(boto3.client(call["service"]), call["operation"])(**call["arguments"])
    if event.get("import"):
        import only_in_layer
        import yaml

        return {"layer": only_in_layer.NAME, "shadowed": not hasattr(yaml, "safe_load")}
    time.sleep(event.get("sleep", 0))
    return {"pid": os.getpid(), "environment": dict(os.environ)}
