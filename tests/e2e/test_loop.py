"""Round the loop on a real stack: requests, capture, drift, suggestions, labels, and a better version."""

import base64
import csv
import hashlib
import io
import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from nestling.core.traffic.keys import captures
from nestling.pipeline.watch import captures as expiry
from nestling.pipeline.watch import checks
from tests.browser import drafts_are_stored
from tests.e2e.laptop import FAST, eventually
from tests.e2e.shapes import CLASSES, draw, write_shapes
from tests.e2e.test_console import browser, console, page  # noqa: F401

*KNOWN, NEW = CLASSES


class Caller:
    def __init__(self, laptop, project):
        self.services, self.project, self.truth = laptop.services, project, {}

    def send(self, classes, seeds, **options):
        """One request, whose capture has been written when this returns."""
        instances = []
        for label, seed in ((label, seed) for seed in seeds for label in classes):
            draw(label, seed).save(buffer := io.BytesIO(), "PNG")
            self.truth[hashlib.sha256(buffer.getvalue()).hexdigest()[:16]] = label
            instances.append({"b64": base64.b64encode(buffer.getvalue()).decode()})
        reply = self.services.clients["sagemaker-runtime"].invoke_endpoint(
            EndpointName=self.services.endpoints.name(self.project),
            ContentType="application/json",
            Accept="application/json",
            Body=json.dumps({"instances": instances}),
            **options,
        )
        answer, bucket = json.load(reply["Body"]), self.services.bucket
        stored = f'"data": "{base64.b64encode(json.dumps(answer).encode()).decode()}"'.encode()
        eventually(lambda: any(stored in bucket.get(key) for key in bucket.keys(captures(self.project))), 60)
        return answer


def subscribed(laptop):
    """Gives a function that reads what the topic has said of drift since it was last called."""
    sqs = laptop.clients["sqs"]
    url = sqs.create_queue(QueueName=f"drift-{uuid.uuid4()}")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    laptop.clients["sns"].subscribe(TopicArn=laptop.services.stack.topic, Protocol="sqs", Endpoint=arn)

    def read():
        while messages := sqs.receive_message(QueueUrl=url).get("Messages"):
            sqs.delete_message(QueueUrl=url, ReceiptHandle=messages[0]["ReceiptHandle"])
            if (said := json.loads(messages[0]["Body"]))["Subject"].endswith("drifted"):
                yield said["Message"]

    return read


def on_schedule(laptop):
    return json.load(laptop.clients["lambda"].invoke(FunctionName="nestling-watch", Payload=b"{}")["Payload"])


def label_by_keyboard(page, images, truth):  # noqa: F811
    for number, image in enumerate(images, start=1):
        expect(page.get_by_text(f"Image {number} of")).to_be_visible(timeout=60_000)
        expect(page.get_by_role("button", name="Confirm")).to_be_enabled(timeout=60_000)
        offered, right = set(image.get("labels") or []), truth[image["uri"].split("/")[-2]]
        tagged = image.get("labels") is not None
        for name in offered ^ {right} if tagged else {right} - {image["label"]}:
            if name in KNOWN:
                page.keyboard.press(str(KNOWN.index(name) + 1))
            else:
                is_new = not page.locator(".choices").get_by_label(name).count()
                page.keyboard.type(f"/{name}\n")
                if is_new:
                    page.get_by_role("button", name="Add the").click()
                    expect(page.locator(".choices").get_by_label(re.compile(f"^{name}"))).to_be_visible()
        if tagged or right == image["label"]:
            page.keyboard.press("Enter")
    drafts_are_stored(page)
    page.reload()
    assert page.locator("output").inner_text() == f"{len(images)} to save, 0 not labelled"
    page.keyboard.press("Control+Enter")
    page.wait_for_url("**/runs/*")
    return page.url.rpartition("/")[2]


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_a_new_class_is_noticed_labelled_and_learnt(laptop, console, page, tmp_path, task):  # noqa: F811
    name = f"loop-{uuid.uuid4().hex[:8]}"  # A home that is kept may have had this test before.
    project, caller, told = ("--project", name), Caller(laptop, name), subscribed(laptop)
    with (source := tmp_path / "labels.csv").open("w", newline="") as file:
        photos = sorted(write_shapes(tmp_path, range(30), KNOWN).glob("*/*"))
        csv.writer(file).writerows([("image", "label"), *((path, path.parent.name) for path in photos)])
    laptop("settings", "set", f"labels.task={task}", "release.target=none", *project)
    laptop("approve", laptop("run", source, *project, *FAST)["version"], *project)
    assert "captures nothing" in laptop("watch", *project, status=2)["error"]
    laptop("settings", "set", "monitor.capture=1", *project)
    laptop("endpoint", "--start", *project)

    assert caller.send(KNOWN, range(100, 150), InferenceId="order-17")["id"] == "order-17"
    assert on_schedule(laptop) == {"started": []}
    caller.send(KNOWN, range(150, 200))

    def scheduled():
        assert "started" in on_schedule(laptop)
        return checks.state_of(laptop.services, name).checks

    eventually(scheduled, pause=5)
    found = laptop("watch", *project)
    assert (found["images"], found["last"]["images"], found["last"]["reasons"]) == (0, 200, [])

    caller.send(KNOWN, range(200, 230))
    before = caller.send([NEW], range(200, 220))["predictions"]
    assert NEW not in [each["label"] for each in before]
    found = laptop("watch", *project)
    assert (found["images"], found["drifted"], found["findings"][0]["kind"]) == (80, True, "new class")
    (message,) = told()
    assert found["reasons"][0] in message

    page.set_default_timeout(60_000)
    page.goto(f"{console}projects/{name}/traffic")
    expect(page.locator(".chart svg")).to_have_count(3, timeout=60_000)
    page.get_by_text("See the images").click()
    expect(page.locator("dialog img").first).to_be_visible(timeout=60_000)

    images = laptop("suggest", *project, "--count", 30, "-o", tmp_path / "next")["images"]
    # So small a model finds some kinds of stripes new as well. The new class is one capture in fourteen.
    assert {(image["kind"], image["unknown"]) for image in images[:13]} == {("new", True)}
    assert [caller.truth[image["uri"].split("/")[-2]] for image in images[:13]].count(NEW) >= 6
    page.goto(f"{console}projects/{name}/label")
    page.get_by_text("Open the queue").click()
    page.wait_for_load_state()
    run = laptop("show", label_by_keyboard(page, images, caller.truth), "--wait")
    left_out = [each for each in run["data_report"]["problems"] if each["kind"] == "left_out_of_test"]
    assert (run["status"], sum(run["splits"].values()) + len(left_out)) == ("registered", 90)
    assert {step["name"]: step["cached"] for step in run["steps"]}["process"]
    splits = laptop.splits(run["id"])
    hard = [
        i["uri"] for i in images if i["kind"] != "random" and caller.truth[i["uri"].split("/")[-2]] != NEW
    ]
    assert "test" not in {splits.get(uri) for uri in hard}
    assert laptop("watch", *project)["live_accuracy"]["images"] == 3

    assert laptop("approve", run["version"], *project)["live"] == 2
    after = caller.send([NEW], range(300, 310))["predictions"]
    assert [each["label"] for each in after] == [NEW] * 10

    # Seeds under 30 were trained on.
    folder = write_shapes(tmp_path / "more", range(26, 34), KNOWN)
    found = laptop("suggest", folder, *project, "--instances", 2, "-o", tmp_path / "again")
    assert (len(found["images"]), found["labelled"]) == (8, 8)
    assert all(image["label"] in image["file"] for image in found["images"])

    laptop("destroy", *project, "--yes")
    assert (expiry.stored_traffic(laptop.services, name), laptop.denied()) == ([], [])
