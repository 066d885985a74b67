"""From good parts alone to an endpoint's answer, and on to a classifier that keeps the detector."""

import pytest
from PIL import Image

from nestling.core.models.backbones import BackboneConfig
from tests.e2e.laptop import Laptop
from tests.upgrade.planted import convolutional_network, plant, write_colours


@pytest.fixture
def stack(tmp_path):
    """Its own, since a planted network would stand in for ResNet-18 in every other test."""
    laptop = Laptop(tmp_path / "home")
    plant(laptop, {BackboneConfig(backbone="resnet18").backbone_key(""): convolutional_network(224)})
    yield laptop
    laptop("down")


def test_a_project_of_good_parts_grows_into_a_classifier(stack, tmp_path):
    def nestling(*arguments):
        return stack(*arguments, "--project", "line")

    def answers():
        found = nestling("predict", photos / "green/0.png", other / "red/99.png", other / "lime.png")
        assert found["predictions"][0]["anomaly_score"] < found["predictions"][2]["anomaly_score"]
        return found["version"], [each["label"] for each in found["predictions"]]

    photos = write_colours(tmp_path / "photos", range(60), ["green"])
    other = write_colours(tmp_path / "other", [99], ["red"])
    # Greener than any good part, so a classifier of green against red is sure that it is good.
    Image.new("RGB", (6, 6), (0, 255, 160)).save(other / "lime.png")
    settings = ("model.backbone=resnet18", "tracking.enabled=false", "approval=automatic")
    nestling("settings", "set", *settings)

    first = nestling("run", photos, "--set", "labels.normal=green")
    assert (first["task"], first["status"], first["version"]) == ("anomaly", "registered", 1)
    assert "has met no defect" in first["held"][0]
    nestling("approve", 1)
    assert answers() == (1, ["green", "anomaly", "anomaly"])

    write_colours(photos, range(25), ["red"])
    write_colours(photos, [0], ["sky blue é"])
    grown = nestling("run", photos)
    assert (grown["task"], grown["baseline"], grown["held"]) == ("single-label", 1, [])
    assert any("at telling good parts from defects" in reason for reason in grown["reasons"])
    assert stack.splits(first["id"]).items() <= stack.splits(grown["id"]).items()
    assert answers() == (2, ["green", "red", "anomaly"])

    nestling("reject", 2)
    assert answers() == (1, ["green", "anomaly", "anomaly"])
    assert stack.denied() == []
