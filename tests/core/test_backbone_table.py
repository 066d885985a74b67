import pkgutil
import re
from dataclasses import replace

import pytest

from nestling.core.errors import InputError
from nestling.core.models.backbones import BACKBONES, BackboneConfig
from nestling.core.settings import resolve


def test_a_backbones_key_names_the_cache_that_stacks_already_hold():
    assert BackboneConfig().backbone_key() == "dinov2-small-439bb69e42"


def test_a_new_edition_of_a_backbone_does_not_reuse_the_old_ones_cache(monkeypatch):
    spec, current = BACKBONES["resnet18"], BackboneConfig(backbone="resnet18").backbone_key()
    monkeypatch.setitem(BACKBONES, "resnet18", replace(spec, edition=spec.edition + 1))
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
