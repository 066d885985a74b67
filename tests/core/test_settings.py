import pytest
import tomli_w

from nestling.core.errors import InputError, NestlingError
from nestling.core.settings import Settings, check_layer, parse_assignments, parse_toml, resolve


def test_later_layers_win_key_by_key():
    project = {"gate": {"min_accuracy": 0.9, "min_recall": 0.5}}
    gate = resolve(project, parse_assignments(["gate.min_accuracy = 0.7"])).gate
    assert (gate.min_accuracy, gate.min_recall, gate.max_shrink) == (0.7, 0.5, 0.2)


@pytest.mark.parametrize("text", ["my job", "2024-01-01", "true", "007", "1.50", "a=b"])
def test_a_text_setting_stays_as_it_was_typed(text):
    assert resolve(parse_assignments([f"labels.attribute={text}"])).labels.attribute == text


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("gate.min_acuracy=0.9", "no setting gate.min_acuracy. Did you mean gate.min_accuracy"),
        ("backbone=resnet18", "Did you mean model.backbone"),
        ("modle.backbone=resnet18", "Did you mean model.backbone"),
        ("model.backbone=vgg", "'dinov2-small', 'dinov2-base', 'resnet18', 'resnet50' or"),
        ("gate.min_accuracy=80", "gate.min_accuracy cannot be 80"),
        ("gate.min_accuracy=nan", "gate.min_accuracy cannot be nan"),
        ("split.test=0.9", "together must be under 1"),
        ("format=abc", "format cannot be 'abc'"),
        ("approval", "key=value"),
    ],
)
def test_a_slip_is_named_with_its_mending(assignment, message):
    with pytest.raises(InputError, match=message):
        resolve(parse_assignments([assignment]))


def test_a_layer_is_not_held_to_rules_that_the_layers_beneath_may_meet():
    layer = {"split": {"test": 0.9}}
    check_layer(layer, "--set")
    assert resolve({"split": {"validation": 0.05}}, layer).split.test == 0.9


def test_the_settings_that_are_shown_can_be_read_back_as_windows_saves_them():
    shown = tomli_w.dumps(Settings().model_dump(exclude_none=True)).replace("\n", "\r\n")
    assert resolve(parse_toml(shown.encode("utf-8-sig"), "settings.toml")) == Settings()


def test_broken_toml_names_the_file_and_the_line():
    with pytest.raises(InputError, match=r"mine\.toml.*line 2"):
        parse_toml(b"[gate]\nmin_accuracy =\n", "mine.toml")


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(NestlingError, match="Upgrade nestling"):
        resolve({"format": 2})
