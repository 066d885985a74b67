import pkgutil
import re
from dataclasses import replace

import pytest

from nestling.core.errors import InputError
from nestling.core.models.backbones import BACKBONES, BackboneConfig
from nestling.core.settings import resolve


@pytest.mark.parametrize("name", ["dinov2-small", "dinov2-base", "resnet18", "resnet50"])
def test_a_backbones_key_names_the_cache_that_stacks_already_hold(name):
    assert BackboneConfig(backbone=name).backbone_key() == f"{name}-439bb69e42"


@pytest.mark.parametrize(
    "change",
    [{"edition": 99}, {"revision": "0" * 40}, {"repository": "a/b"}, {"mean": (0, 0, 0)}, {"std": (1, 1, 1)}],
)
def test_a_backbone_that_would_embed_differently_does_not_reuse_the_cache(monkeypatch, change):
    spec, current = BACKBONES["resnet18"], BackboneConfig(backbone="resnet18").backbone_key()
    monkeypatch.setitem(BACKBONES, "resnet18", replace(spec, **change))
    assert BackboneConfig(backbone="resnet18").backbone_key() != current


def test_other_weights_or_another_size_give_another_key():
    keys = {
        BackboneConfig().backbone_key(),
        BackboneConfig().backbone_key("etag"),
        BackboneConfig(size=448).backbone_key(),
    }
    assert len(keys) == 3


@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_in_the_table_can_be_chosen_and_is_pinned_and_ported(name):
    assert resolve({"model": {"backbone": name}}).model.backbone_config == BackboneConfig(backbone=name)
    assert re.fullmatch("[0-9a-f]{40}", BACKBONES[name].revision)
    assert callable(pkgutil.resolve_name(BACKBONES[name].port))


def test_a_backbone_outside_the_table_is_refused_with_the_choices():
    with pytest.raises(InputError, match="resnet18"):
        resolve({"model": {"backbone": "vgg"}})
