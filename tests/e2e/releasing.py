"""Versions to release without training again, and ways to watch and to break a release."""

import io
import json
import tarfile
import threading
from contextlib import contextmanager

from botocore.config import Config

from nestling.core.storage.archives import as_tar_gz
from nestling.core.storage.layout import S3Uri
from tests.e2e.laptop import eventually


def add_versions(laptop, project, run, count, **settings):
    """Give a new project `count` pending versions, each of the model that `run` trained."""
    laptop.services.projects.change_settings(project, settings)
    sagemaker, group = laptop.clients["sagemaker"], laptop.services.stack.resource(project)
    sagemaker.create_model_package_group(ModelPackageGroupName=group)
    package = {
        "ModelPackageDescription": f"nestling run {run['id']}",
        "ModelApprovalStatus": "PendingManualApproval",
    }
    return [
        sagemaker.create_model_package(ModelPackageGroupName=group, **package)["ModelPackageArn"]
        for _ in range(count)
    ]


def settled(laptop, project):
    def history():
        found = laptop.services.projects.history(project)
        return found.releases and not found.active and found.due() is None and found

    return eventually(history)


def tamper(laptop, uri, change):
    """Rewrite the files of an archive in the bucket."""
    bucket, key = laptop.services.bucket, S3Uri.parse(uri).key
    with tarfile.open(fileobj=io.BytesIO(bucket.get(key))) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
    bucket.put(key, as_tar_gz(files | change(files), level=0))


def spoil(laptop, project, artifact, change):
    """Tamper with a release's artifact, and record that Verify left it so. Otherwise it is built again."""
    tamper(laptop, artifact, change)
    etag = laptop.services.bucket.head(S3Uri.parse(artifact).key)["ETag"]

    def record(history):
        for release in history.releases:
            if release.artifact == artifact:
                release.etag = etag

    laptop.services.projects.update_history(project, record)


def rotate_classes(files):
    card = json.loads(files["model.json"])
    return {"model.json": json.dumps(card | {"classes": card["classes"][1:] + card["classes"][:1]}).encode()}


@contextmanager
def traffic(laptop, project, image):
    """A client that never retries. Yields the list of the versions that answered it, and of its errors."""
    runtime = laptop.clients.session.client(
        "sagemaker-runtime",
        endpoint_url=laptop.env["AWS_ENDPOINT_URL"],
        config=Config(retries={"total_max_attempts": 1}),
    )
    request = {"EndpointName": f"nestling-{project}", "ContentType": "image/png", "Body": image.read_bytes()}
    seen, done = [], threading.Event()

    def call():
        while not done.wait(0.1):
            try:
                seen.append(json.load(runtime.invoke_endpoint(**request)["Body"])["version"])
            except Exception as error:
                seen.append(error)

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


def subscribe(laptop, project):
    """Returns a function that gives all the news that the topic has carried about a project since."""
    sqs, news = laptop.clients["sqs"], []
    url = sqs.create_queue(QueueName=f"news-{project}")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    laptop.clients["sns"].subscribe(TopicArn=laptop.services.stack.topic, Protocol="sqs", Endpoint=arn)

    def read():
        while messages := sqs.receive_message(QueueUrl=url, VisibilityTimeout=3600).get("Messages"):
            about, _, what = json.loads(messages[0]["Body"])["Subject"].partition(": ")
            news.extend([what] * (about == f"nestling {project}"))
        return news

    return read
