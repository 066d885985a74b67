"""Approves a project's newest version and classifies a photo, with the SageMaker SDK and without nestling.

    eval "$(nestling env)"    # for the stack on this laptop
    python examples/sagemaker_sdk.py nestling-birds jay.jpg

`nestling-birds` is `<stack>-<project>`, which names both the model package group and the endpoint.
"""

import json
import sys
import time
from pathlib import Path

from botocore.exceptions import ClientError
from sagemaker.core.resources import Endpoint, ModelPackage


def classify(name: str, photo: bytes) -> dict:
    reply = Endpoint(endpoint_name=name).invoke(photo, "application/x-image", "application/json")
    return json.load(reply.body)


def main(name: str, photo: Path) -> None:
    versions = ModelPackage.get_all(model_package_group_name=name, sort_order="Descending")
    newest = next(iter(versions))
    # The stack hears of the approval through EventBridge, and releases the version.
    newest.update(model_approval_status="Approved", approval_description="Approved with the SageMaker SDK.")

    for _ in range(720):
        try:
            answer = classify(name, photo.read_bytes())
        except ClientError:  # A project has no endpoint until its first release.
            answer = {}
        if answer.get("version") == newest.model_package_version:
            print(json.dumps(answer))
            return
        time.sleep(5)
    sys.exit("The version is not live after an hour. `nestling releases` says why.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
