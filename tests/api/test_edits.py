"""Edits, followed through the real Plan step to the rows that the next run would train on."""

import io
from types import SimpleNamespace

import pytest

from nestling.client.progress import ProgressReporter
from nestling.client.project import Project
from nestling.core.dataset.examples import Example
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import DatasetSummary
from nestling.core.errors import InputError
from nestling.core.labels.files import read_labels
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import ProjectKeys, RunKeys
from nestling.pipeline.dataset import edit_log
from nestling.pipeline.dataset.submit import upload_manifest
from nestling.pipeline.train import control
from tests.api.conftest import console_over
from tests.api.records import add_evaluated_run, answers
from tests.pipeline.uploads import act

USUAL = {str(number): "ab"[number % 2] for number in range(12)}
MODES = pytest.mark.parametrize("mode", ["replace", "cumulative"])


def project_on(services, name):
    return Project(SimpleNamespace(open=lambda: services, progress=ProgressReporter(), stack=None), name)


class Stack:
    """An image's bytes are its name, without any prefix `copy-`."""

    def __init__(self, services, call):
        self.services, self.call, self.project = services, call, project_on(services, "p")

    def uri(self, name):
        return self.services.bucket.uri(f"photos/{name}")

    def upload(self, labels=USUAL, guesses=(), **dataset):
        examples = []
        for line, (name, label) in enumerate(labels.items(), start=1):
            self.services.bucket.put(f"photos/{name}", name.removeprefix("copy-").encode())
            examples.append(Example(self.uri(name), label, line, f"g{name}", confirmed=name not in guesses))
        overrides = {"dataset": dataset, "gate": {"min_accuracy": 0.5}}
        upload = upload_manifest(self.services.bucket, "p", "labels", examples, overrides)
        return self.planned(control.on_object(self.services, upload.key, upload.version_id).id)

    def planned(self, run_id):
        """The run, with its `labels` by name and its `plan`."""
        bucket, keys = self.services.bucket, RunKeys(run_id)
        act(self.services.runs.get(run_id), "plan")
        summary = DatasetSummary(digest="", classes=[*"abc"], splits={}, class_counts={}, backbone_key="")
        bucket.write(keys.summary, summary)
        rows = list(bucket.read_lines(keys.rows, Row)) if bucket.head(keys.rows) else []
        labels = {row.uri.rpartition("/")[2]: row.label for row in rows}
        return SimpleNamespace(
            **dict(self.services.runs.get(run_id)), labels=labels, plan=bucket.find(keys.plan, Plan)
        )

    def correct(self, run, changes):
        """As the console does. None drops an image."""
        asked = [
            {"uri": self.uri(n), **({"label": to} if to else {"drop": True})} for n, to in changes.items()
        ]
        return self.planned(self.call("POST", f"/runs/{run.id}/corrections", {"corrections": asked})["id"])

    def train(self):
        return self.planned(self.call("POST", "/projects/p/runs")["id"])


@pytest.fixture
def stack(services, call):
    return Stack(services, call)


def without(labels, *names):
    return {name: label for name, label in labels.items() if name not in names}


def counts(run):
    return run.changes.added, run.changes.removed, run.changes.relabelled


@MODES
def test_corrections_outlast_the_usual_upload_and_follow_the_bytes_to_a_new_name(stack, mode):
    first = stack.upload(mode=mode)
    corrected = stack.correct(first, {"2": "b", "3": None})
    expected = without(USUAL, "3") | {"2": "b"}
    assert (corrected.labels, corrected.plan.settings.gate.min_accuracy) == (expected, 0.5)
    assert (counts(first), counts(corrected)) == ((12, 0, 0), (0, 1, 1))
    assert len(list(stack.services.bucket.versions(first.manifest.key))) == 1

    again = stack.upload(USUAL | {"copy-2": "a", "copy-3": "b", "20": "a"}, mode=mode)
    assert (again.labels, again.warnings) == (expected | {"copy-2": "b", "20": "a"}, [])
    assert counts(again) == (1, 0, 0)


def test_two_tabs_of_one_run_both_hold(stack):
    first = stack.upload()
    stack.correct(first, {"2": "b"})
    assert stack.correct(first, {"4": "c"}).labels == USUAL | {"2": "b", "4": "c"}


def test_a_manifest_that_says_something_new_wins_and_the_run_says_so_but_a_guess_does_not(stack):
    stack.correct(stack.upload(), {"2": "b", "3": None, "4": "b"})
    run = stack.upload(USUAL | {"2": "c", "3": "a", "4": "c"}, guesses={"4"})
    assert run.labels == USUAL | {"2": "c", "3": "a", "4": "b"}
    (warning,) = run.warnings
    assert all(words in warning for words in ("Overruled edit (2", "Reviewer", "gave it 'b'", "says 'c'"))


def test_an_edit_on_an_old_page_corrects_what_the_newest_manifest_says_too(stack):
    old, _ = stack.upload(), stack.upload(newer := USUAL | {"2": "c"})
    stack.correct(old, {"2": "b"})
    assert stack.upload(newer).labels["2"] == "b"


def test_undoing_steps_back_through_an_images_edits_to_the_same_fingerprint(stack, tmp_path):
    first, file = stack.upload(), tmp_path / "renamed.jpg"
    file.write_bytes(b"2")
    (edit,) = stack.project.correct(file, label="b").recorded
    assert (edit.uri, edit.by) == (stack.uri("2"), stack.services.caller())
    assert stack.project.correct(stack.uri("2"), drop=True).edits == 1
    assert stack.project.dataset().classes == {"a": 5, "b": 6}
    assert stack.project.correct(file, undo=True).edits == 1
    relabelled = stack.train()
    assert (relabelled.labels["2"], relabelled.plan.fingerprint != first.plan.fingerprint) == ("b", True)
    stack.call("POST", "/projects/p/edits/undo", {"uris": [stack.uri("2")]})
    assert stack.train().plan.fingerprint == first.plan.fingerprint
    for words, arguments in [("no edit to undo", {"undo": True}), ("has no class 'z'", {"label": "z"})]:
        with pytest.raises(InputError, match=words):
            stack.project.correct(file, **arguments)
    with pytest.raises(InputError, match="is not in the dataset"):
        stack.project.correct(stack.uri("nothing"), drop=True)


@MODES
def test_a_drop_takes_every_copy_and_lasts_and_one_that_matches_nothing_is_refused(stack, mode):
    stack.upload(mode=mode)
    run = stack.upload(USUAL | {"copy-2": "b"}, mode=mode, drop=[stack.uri("copy-2")])
    assert run.labels == stack.train().labels == without(USUAL, "2")
    for entry in (stack.uri("nothing"), "2", ""):
        refused = stack.upload(mode=mode, drop=[entry])
        assert (refused.status, f"dataset.drop has {entry!r}" in refused.reasons[0]) == ("failed", True)


def test_settling_two_copies_labels_makes_a_new_run(stack):
    torn = stack.upload(USUAL | {"copy-2": "b"}, mode="cumulative")
    settled = stack.upload({"2": "a"}, mode="cumulative")
    assert (settled.labels, counts(settled)) == (USUAL, (0, 0, 1))
    assert settled.plan.fingerprint != torn.plan.fingerprint


def test_a_guess_is_trained_on_only_once_it_is_confirmed_or_asked_for(stack):
    labels = USUAL | {"20": "a", "21": "b"}
    run = stack.upload(labels, guesses={"20", "21"})
    assert (run.labels, "no person confirmed are left out: 2" in run.warnings[0]) == (USUAL, True)
    stack.project.correct(stack.uri("20"), label="a")
    assert stack.train().labels == USUAL | {"20": "a"}
    assert stack.upload(labels, guesses={"20", "21"}, train_on_guesses=True).labels == labels


@pytest.mark.parametrize("name", ["home.manifest", "home.csv"])
def test_the_written_dataset_reads_back_the_same(stack, tmp_path, name):
    corrected = stack.correct(stack.upload(), {"2": "b", "3": None})
    found = stack.project.dataset(tmp_path / name)
    assert (found.examples, found.classes, found.edits) == (11, {"a": 5, "b": 6}, 2)
    reading = read_labels(io.BytesIO(found.path.read_bytes()), name, base="")
    assert [(e.uri, e.label, e.group) for e in reading.examples] == [
        (stack.uri(image), label, f"g{image}") for image, label in corrected.labels.items()
    ]


def test_a_write_that_is_repeated_or_raced_loses_and_doubles_nothing(stack):
    services, run = stack.services, stack.upload()
    stack.correct(run, {"2": "b"})
    (edit,) = edit_log.load(services, "p").edits
    others = iter([lambda: stack.project.correct(stack.uri("4"), drop=True), lambda: None])
    edit_log.update(services, "p", lambda log: (next(others)(), log.add([edit]), log.remove([edit])))
    assert [each.uri for each in edit_log.load(services, "p").edits] == [stack.uri("4")]
    services.bucket.put(ProjectKeys("p").edits, b"damaged")
    assert stack.train().labels == without(USUAL, "4")


def test_a_bad_correction_writes_nothing(call, services, stack):
    run, uri = stack.upload(), stack.uri("0")
    for corrections, words in [
        ([], "at least 1 item"),
        ([{"uri": uri}], "corrections.0: give either a label or drop"),
        ([{"uri": uri, "label": "b", "drop": True}], "give either a label or drop"),
        ([{"uri": "s3://other/0", "drop": True}], "not one of the run's images"),
        ([{"uri": uri, "label": "z"}], "not one of the run's classes"),
        ([{"uri": uri, "label": "b"}, {"uri": uri, "drop": True}], "two different ways"),
        ([{"uri": stack.uri(name), "drop": True} for name in USUAL], "drop every image"),
    ]:
        refusal = call("POST", f"/runs/{run.id}/corrections", {"corrections": corrections}, 400)
        assert words in refusal["Message"]
    assert list(services.bucket.keys("manifests/")) == [run.manifest.key]
    assert call("GET", "/projects/p/edits")["total"] == 0


def test_a_kept_label_is_an_edit_that_later_runs_do_not_doubt(call, services):
    def doubted(run):
        return {
            each["uri"]: each["kept"] for each in call("GET", f"/runs/{run.id}/images?set=suspects")["items"]
        }

    first, later = (add_evaluated_run(services, "p", answers("abc"), number=n) for n in (0, 60 * 24 * 31))
    uri, *_ = doubted(first)
    call("POST", f"/runs/{first.id}/keep", {"uri": uri})
    assert (doubted(first)[uri], uri in doubted(later)) == (True, False)
    assert [each["kind"] for each in call("GET", "/projects/p/edits")["items"]] == ["confirm"]
    call("POST", f"/runs/{first.id}/keep", {"uri": uri, "keep": False})
    assert doubted(later)[uri] is False


def test_an_image_that_the_audit_does_not_doubt_is_corrected_and_listed_in_the_console(call, services):
    run, console = add_evaluated_run(services, "p", answers("abc")), console_over(call, services.clients)
    uri, page = services.bucket.uri("images/p/c/60.jpg"), f"/runs/{run.id}/image"

    def post(address, **form):
        sent = console.post(address, data=form, headers={"Origin": "http://localhost"}, follow_redirects=True)
        return sent.text

    assert "Save the label" in console.get(page, query_string={"uri": uri}).text
    assert "Undo the edit" in post(f"{page}/label", uri=uri, labels="a")
    listed = console.get("/projects/p/edits").text
    assert all(words in listed for words in ("60.jpg", "Labelled &#39;a&#39;", "Reviewer"))
    assert "No edits yet" in post("/projects/p/edits/undo", uri=uri)
