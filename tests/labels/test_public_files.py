import pytest

from nestling.core.errors import InputError

BIRDS = "American_Goldfinch Blue_Jay Bobolink Cardinal Mallard Northern_Flicker Purple_Finch"
USABLE = {
    "birds_workshop_output.manifest": (
        "label",
        dict.fromkeys([*BIRDS.split(), "Ruby_throated_Hummingbird"], 3),
    ),
    "gt_single_vehicles.manifest": (
        "vehicle-labeling-demo",
        {"Airplane": 3, "Car": 1, "Ferry": 2, "Helicopter": 2, "Motorbike": 2},
    ),
    "gt_mixed_image_and_text.manifest": ("species", {"dog": 1}),
    "lookout_classification.manifest": ("anomaly-label", {"anomaly": 6, "normal": 6}),
    "docs_single_zero_confidence.manifest": ("sport", {"football": 1}),
    "rekognition_single.manifest": ("testdataset-classification_Sunrise", {"Sunrise": 1}),
    "csv_header_path_first.csv": (
        "label",
        dict.fromkeys(["Beaver", "Cat", "Crawdad", "Dinosaur"], 2)
        | dict.fromkeys(["Saxophone", "Sea Turtle", "Soccer Ball", "Stopsign"], 1),
    ),
    "csv_no_header_s3.csv": (None, {"anomaly": 3, "normal": 3}),
}
REFUSED = {
    "birds_workshop_input.manifest": "no usable row. Line 1 and 9 more: has no label",
    "gt_bbox_aws.manifest": "bounding boxes, which is the wrong task",
    "gt_failure_reason.manifest": "wrong task",
    "docs_label_verification.manifest": "bounding boxes, which is the wrong task",
    "docs_manifestfile_prefix.json": "no usable row.*has no label",
}


@pytest.mark.parametrize("name", USABLE)
def test_usable_files_give_their_classes(shared_data, read, name):
    reading = read((shared_data / "manifests" / name).read_bytes(), name)
    assert (reading.attribute, reading.classes) == USABLE[name]
    assert [skipped.line for skipped in reading.skipped] == ([2] if "mixed" in name else [])
    assert reading.warnings == []


@pytest.mark.parametrize("name", REFUSED)
def test_other_files_are_refused_with_the_cause(shared_data, read, name):
    with pytest.raises(InputError, match=f"^{name} .*{REFUSED[name]}"):
        read((shared_data / "manifests" / name).read_bytes(), name)


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("docs_multilabel.manifest", ("bicycle", "clothing", "person")),
        ("rekognition_two_labels.manifest", ("ball", "football")),
    ],
)
def test_multi_label_files_give_their_tags(shared_data, read, name, tags):
    reading = read((shared_data / "manifests" / name).read_bytes(), name)
    assert (reading.task, [example.tags for example in reading.examples]) == ("multi-label", [tags])
