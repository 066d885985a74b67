"""What a user did with each release. Each function returns its runs' ids, by what became of them."""

import base64
import gzip
import json
from contextlib import suppress

import psutil

from nestling.console.api import Api
from tests.e2e.laptop import FAST, eventually
from tests.upgrade.planted import COLOURS, dim, write_colours, write_tagged

PROJECT = "old"
POLICY = "decision.costs.*.green=20"


def api_of(laptop):
    (described,) = laptop.clients["cloudformation"].describe_stacks(StackName="nestling")["Stacks"]
    url = next(each["OutputValue"] for each in described["Outputs"] if each["OutputKey"] == "ApiUrl")
    name = url.removeprefix("https://").removeprefix("http://").partition(".")[0]
    return Api(f"{laptop.env['AWS_ENDPOINT_URL']}/_aws/execute-api/{name}/v1", laptop.clients.session)


def keys(laptop, prefix=""):
    pages = laptop.clients["s3"].get_paginator("list_objects_v2")
    listed = pages.paginate(Bucket=laptop.env["NESTLING_BUCKET"], Prefix=prefix)
    return [item["Key"] for page in listed for item in page.get("Contents", [])]


def read(laptop, key):
    return laptop.clients["s3"].get_object(Bucket=laptop.env["NESTLING_BUCKET"], Key=key)["Body"].read()


def run_key(run, name):
    return f"runs/{run.rpartition('-')[0]}/{run}/{name}"


def send_traffic(laptop, folder):
    """Ask the endpoint about a folder of images, and wait until every request has been captured."""
    ids = {each["id"] for each in laptop("predict", folder, "--project", PROJECT)["predictions"]}

    def captured():
        files = (read(laptop, key) for key in keys(laptop, f"traffic/{PROJECT}/captures/"))
        records = (json.loads(line)["captureData"] for data in files for line in data.splitlines())
        return {json.loads(base64.b64decode(each["endpointOutput"]["data"]))["id"] for each in records}

    eventually(lambda: ids <= captured(), seconds=120, pause=1)


def train_and_decide(laptop, folder, write_images=write_colours, classes=tuple(COLOURS)):
    """Leave a live, a rejected and a pending version, a declined and a reused run, and a batch.

    `write_images` is called as `write_shapes` is.
    """

    def nestling(*arguments, **options):
        return laptop(*arguments, "--project", PROJECT, **options)

    def run(images, *settings, status=0):
        return nestling("run", images, *(f"--set={each}" for each in settings), status=status)["id"]

    nestling("settings", "set", "model.backbone=resnet18", "release.max_drift=0.04", "tracking.enabled=false")
    first, more = write_images(folder / "first", range(20)), write_images(folder / "more", range(24))
    (more / classes[0] / "broken.png").write_bytes(b"not an image")
    runs = {"live": run(first, "tracking.enabled=true", "release.max_drift=0.03")}
    nestling("approve", 1, "--comment", "The first.")
    runs["rejected"] = run(more)
    nestling("reject", 2, "--comment", "No better.")
    runs["tuned"] = run(more, "tuning.trials=2")
    fewer = write_images(folder / "fewer", range(24), classes[:2])
    runs["declined"], runs["reused"] = run(fewer, status=1), run(fewer, status=1)
    nestling("label", write_images(folder / "new", [100, 101]), "-o", folder / "labelled")
    laptop.idle()
    return runs


def watch_and_relabel(laptop, folder):
    """Leave a live version with a policy, all that follows from its traffic, and a live tags project.

    Version 1 is the model, and 2 is the same with a policy. Version 3 has corrections in replace mode, and
    is rejected and pruned. Version 4 adds labelled suggestions, and 5 corrects those in cumulative mode.
    """
    api = api_of(laptop)

    def nestling(*arguments):
        return laptop(*arguments, "--project", PROJECT, cwd=folder)

    def registered(run):
        eventually(lambda: api.get("runs", run["id"])["status"] != "running", pause=1)
        ended = api.get("runs", run["id"])
        assert ended["status"] == "registered", ended["reasons"]
        return run["id"]

    def correct(run, relabelled, dropped):
        changes = [{"uri": uri_of[relabelled], "label": "red"}, {"uri": uri_of[dropped], "drop": True}]
        return registered(api.post("runs", run, "corrections", corrections=changes))

    nestling("settings", "set", "model.backbone=resnet18", "tracking.enabled=false", "monitor.capture=1")
    first = write_colours(folder / "first", range(20))
    # Three red images are filed as green, for the audit to doubt and a person to correct.
    for path in write_colours(folder / "strays", range(50, 53), ["red"]).glob("*/*"):
        path.rename(first / "green" / f"stray-{path.name}")
    write_colours(folder / "new", [100, 101])
    runs = {"first": nestling("run", first)["id"]}
    runs["live"] = nestling("policy", 1, "--set", POLICY)["id"]
    nestling("approve", 2, "--comment", "With costs.")
    held_back = write_colours(folder / "held-back", range(60, 65))
    (held_back / "red" / "60.png").rename(held_back / "green" / "stray.png")
    nestling("evaluate", 2, held_back)

    uri_of = {uri.rpartition("/")[2]: uri for uri in labels_of(laptop, runs["first"]) if "stray" in uri}
    api.post("runs", runs["first"], "keep", uri=uri_of["stray-52.png"])
    runs["pruned"] = correct(runs["first"], "stray-50.png", "stray-51.png")
    nestling("reject", 3, "--comment", "No better.")

    send_traffic(laptop, dim(write_colours(folder / "traffic", range(200, 254), ["red"])))
    assert nestling("watch")["drifted"]
    suggested = nestling("suggest", "--count", 10, "-o", folder / "next")["images"]
    (queue,) = api.get("projects", PROJECT, "suggestions")["items"]
    given = [{"uri": image["uri"], "labels": ["red"]} for image in suggested]
    runs["labelled"] = registered(
        api.post("projects", PROJECT, "suggestions", queue["id"], "labels", images=given)
    )
    runs["corrected"] = correct(runs["labelled"], "stray-52.png", "stray-50.png")

    table = write_tagged(folder / "tagged", range(64))
    runs["tags"] = laptop("run", table, "--project", "tags", *FAST)["id"]
    laptop("approve", 1, "--project", "tags")
    laptop.idle()
    assert f"run {runs['pruned']}" in [item["name"] for item in nestling("prune", "--yes")["items"]]
    return runs


def labels_of(laptop, run):
    """The label of each image that a run was given, by URI."""
    rows = map(json.loads, gzip.decompress(read(laptop, run_key(run, "rows.jsonl.gz"))).splitlines()[1:])
    return {row["uri"]: row["label"] for row in rows}


def interrupt_shared_jobs(laptop, folder):
    """Leave two runs in the job that Process shares with Split, for `nestling down` to interrupt.

    One has just gone on to Split's half. The other prefers speed, and Split has rewritten its plan and sent
    it back to Process. Their jobs are suspended, so that neither gets further before the stack stops.
    """
    daemon = psutil.Process(laptop("up")["pid"])

    def start(project, seeds, *options):
        images = write_colours(folder / project, seeds)
        return laptop("run", images, "--project", project, *FAST, *options, "--no-wait")["id"]

    def stored(run, name):
        return [json.loads(read(laptop, key)) for key in keys(laptop, run_key(run, name))]

    def processes(run, attempt):
        found = []
        for process in daemon.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (f"{run}-process-{attempt}" in " ".join(process.cmdline()))
        return found

    def suspend(run, attempt):
        for process in eventually(lambda: processes(run, attempt), seconds=300, pause=0.05):
            process.suspend()

    speed = start("speed", range(300, 320), "--set", "model.prefer=speed")
    suspend(speed, attempt=2)
    (plan,) = stored(speed, "plan.json")
    assert plan["passes"][plan["backbone_key"]]["size"] == 224

    shared = start("shared", range(400, 420))
    eventually(lambda: stored(shared, "handover.json"), seconds=300, pause=0.01)
    suspend(shared, attempt=1)
    for run in (speed, shared):
        assert not stored(run, "dataset/dataset.json")
    return {"speed": speed, "shared": shared}
