"""The export files of Vertex AI, COCO and CVAT."""

import json

import pytest

from nestling.core.errors import InputError
from nestling.core.labels.reading import Limits

ROOT = "s3://bucket/set"


def summary(reading):
    return [(e.uri.removeprefix(f"{ROOT}/"), e.labels, e.split) for e in reading.examples]


def item(name, use=None, **annotations):
    labels = {"dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": use}} if use else {}
    return {"imageGcsUri": f"gs://theirs/{name}", **annotations, **labels}


def test_vertex_lists_with_a_split_on_some_rows(read):
    rows = [f"gs://theirs/{at}.jpg,cat" for at in range(300)]
    text = "\n".join([*rows, "test,gs://theirs/a.jpg,dog", "UNASSIGNED,gs://theirs/b.jpg,dog"])
    found = summary(read(text, "a.csv", images_root=ROOT))
    assert found[-3:] == [("299.jpg", ("cat",), None), ("a.jpg", ("dog",), "test"), ("b.jpg", ("dog",), None)]
    with pytest.raises(InputError, match=r"gs: references are not fetched; set labels\.images_root"):
        read(text, "a.csv")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "TRAINING,gs://theirs/a.jpg,cat,dog\ngs://theirs/b.jpg,fox\n"),
        (
            "a.jsonl",
            [
                item(
                    "a.jpg",
                    "training",
                    classificationAnnotations=[{"displayName": "cat"}, {"displayName": "dog"}],
                ),
                item("b.jpg", classificationAnnotation={"displayName": "fox"}),
                item("c.jpg"),
            ],
        ),
    ],
)
def test_vertex_tags(read, name, content):
    found = summary(read(content, name, images_root=ROOT))
    assert found == [("a.jpg", ("cat", "dog"), "train"), ("b.jpg", ("fox",), None)]


@pytest.mark.parametrize(
    "ref",
    [
        "gs://b/a/1 2.jpg",
        "https://host/a/1%202.jpg?key=1",
        "C:\\a\\1 2.jpg",
        "/a/1 2.jpg",
        "az://b/a/1 2.jpg",
    ],
)
def test_images_root_holds_the_copy_of_a_foreign_reference(read, ref):
    assert read([{"image": ref, "label": "x"}], images_root=ROOT).examples[0].uri == f"{ROOT}/a/1 2.jpg"


def coco(*annotations, images=3):
    return {
        "info": {"year": 2024},
        "images": [{"id": at, "file_name": f"{at}.jpg", "width": 9} for at in range(images)],
        "annotations": [
            {"image_id": image, "category_id": number, **more} for image, number, more in annotations
        ],
        "categories": [{"id": 7, "name": "cat"}, {"id": 8, "name": "dog"}],
    }


@pytest.mark.parametrize("indent", [None, 2])
def test_coco_may_be_longer_than_a_row(read, indent):
    text = json.dumps(coco((0, 7, {}), (2, 8, {"bbox": [], "segmentation": []})), indent=indent)
    reading = read(text, "a.json", limits=Limits(line_length=50))
    assert summary(reading) == [("0.jpg", ("cat",), None), ("2.jpg", ("dog",), None)]
    assert (reading.task, reading.skipped[0].line) == ("single-label", 2)


def test_coco_tags(read):
    reading = read(json.dumps(coco((0, 7, {}), (0, 8, {}), (2, 8, {}))), "a.json")
    assert [example.tags for example in reading.examples] == [("cat", "dog"), (), ("dog",)]


def test_a_document_past_the_limit_is_refused(read):
    with pytest.raises(InputError, match="over 100 characters"):
        read(json.dumps(coco((0, 7, {}), images=500)), "a.json", limits=Limits(document_length=100))


def cvat(*images):
    meta = "<meta><task><labels><label><name>cat</name></label></labels></task></meta>"
    body = "\n".join(f'<image id="{at}" name="{at}.jpg" {image}</image>' for at, image in enumerate(images))
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{meta}\n{body}</annotations>'


def test_cvat_tags_and_subsets(read):
    text = cvat(
        'subset="Test"><tag label="cat"/><box label="eye"/>', 'subset="default"><tag label="é"/>', ">"
    )
    reading = read(text, "annotations.xml")
    assert summary(reading) == [("0.jpg", ("cat",), "test"), ("1.jpg", ("é",), None)]
    assert [skipped.line for skipped in reading.skipped] == [5]


@pytest.mark.parametrize("line_end", ["", "\n", "\n\n"])
def test_a_cvat_file_gives_every_image_wherever_its_lines_end(read, line_end):
    text = cvat(*[f'width="9"{line_end} height="9"{line_end}><tag label="cat"/>'] * 1500)
    assert read(text if line_end else text.replace("\n", ""), "a.xml").classes == {"cat": 1500}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "TEST,gs://b/a.jpg,cat,0.1,0.2,,,0.5,0.6,,\n", "boxes, which is the wrong task"),
        ("a.jsonl", [item("a.jpg", boundingBoxAnnotations=[{}])], "boxes, which is the wrong task"),
        ("a.json", json.dumps(coco((0, 7, {"bbox": [0, 0, 4, 4]}))), "COCO.*boxes, which is the wrong task"),
        ("a.xml", cvat('><box label="cat"/>'), "line 3: .*wrong task"),
        ("a.xml", cvat('><tag label="cat"/>')[:-5], "not valid XML"),
        ("a.xml", "<annotation><object/></annotation>", "CVAT's export"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "DOCTYPE"),
    ],
)
def test_exports_of_other_tasks_are_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name, images_root=ROOT)
