"""Correcting a dataset as a person would, from the command line and the console of a real stack."""

import pytest
from playwright.sync_api import expect

from nestling.core.models.backbones import BackboneConfig
from tests.e2e.laptop import FAST, Laptop
from tests.e2e.test_console import browser, serving_console  # noqa: F401
from tests.upgrade.planted import convolutional_network, plant, write_colours

pytestmark = [pytest.mark.long, pytest.mark.ci]


@pytest.fixture
def stack(tmp_path):
    """Its own, since a planted network would stand in for ResNet-18 in every other test."""
    laptop = Laptop(tmp_path / "home")
    plant(laptop, {BackboneConfig(backbone="resnet18").backbone_key(""): convolutional_network(224)})
    yield laptop
    laptop("down")


def test_edits_from_the_command_line_and_the_console_reach_a_run_with_no_source(stack, browser, tmp_path):  # noqa: F811
    def nestling(*arguments):
        return stack(*arguments, "--project", "paint")

    photos = write_colours(tmp_path / "photos", range(12))
    first = nestling("run", photos, *FAST)
    trained = [uri for uri, split in stack.splits(first["id"]).items() if split == "train"]
    assert nestling("correct", trained[0], "--drop")["edits"] == 1
    assert nestling("correct", photos / "red" / "3.png", "--label", "green")["recorded"][0]["kind"] == "label"
    nestling("correct", photos / "red" / "3.png", "--undo")

    with serving_console(stack) as console:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(f"{console}runs/{first['id']}/images")
        page.locator(".tiles a").first.click()
        form = page.get_by_role("form", name="Correct this image")
        form.get_by_role("button", name="Save the label").click()
        expect(form.get_by_role("alert")).to_contain_text("Choose a class")
        form.get_by_role("combobox").select_option(index=1)
        form.get_by_role("button", name="Save the label").click()
        expect(form.get_by_role("status")).to_contain_text("Labelled")
        page.screenshot(path=tmp_path / "image.png")
        page.goto(f"{console}projects/paint/edits")
        expect(page.locator("tbody tr")).to_have_count(2)
        page.screenshot(path=tmp_path / "edits.png")

    second = nestling("run", *FAST)
    assert [second["changes"][name] for name in ("added", "removed", "relabelled")] == [0, 1, 1]
    written = nestling("dataset", "-o", tmp_path / "home.csv")
    assert (written["examples"], written["edits"]) == (35, 2)
    assert stack("check", written["path"])["classes"] == written["classes"]
    assert "Dropped" in stack.call("dataset", "--project", "paint").stdout
    assert stack.denied() == []
