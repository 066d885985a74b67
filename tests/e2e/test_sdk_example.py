"""examples/sagemaker_sdk.py, against a real local stack."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.e2e.releasing import add_versions, settled

EXAMPLE = Path(__file__).parents[2] / "examples" / "sagemaker_sdk.py"


def test_the_sdk_approves_the_newest_version_and_is_answered_by_it(laptop, trained, shapes):
    add_versions(laptop, "sdk", trained, 2, release={"target": "none"})
    command = [sys.executable, EXAMPLE, "nestling-sdk", shapes / "circle" / "0.png"]
    printed = subprocess.check_output(command, env=os.environ | laptop.env, text=True)
    answer = json.loads(printed.splitlines()[-1])
    assert (answer["version"], answer["predictions"][0]["label"]) == (2, "circle")
    assert settled(laptop, "sdk").standing()[2].comment == "Approved with the SageMaker SDK."
    laptop("destroy", "--project", "sdk", "--yes")
