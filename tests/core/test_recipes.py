import pkgutil
import re

import pytest

from nestling.core.errors import InputError
from nestling.core.models.backbones import BACKBONES, Recipe
from nestling.core.settings import resolve


def test_the_first_releases_backbones_are_not_reused_since_they_give_no_features():
    assert Recipe(backbone="resnet18").backbone_key() != "resnet18-b38c670643"


def test_other_weights_or_another_size_give_another_key():
    keys = {Recipe().backbone_key(), Recipe().backbone_key("etag"), Recipe(size=448).backbone_key()}
    assert len(keys) == 3


@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_in_the_table_can_be_chosen_and_is_pinned_and_ported(name):
    assert resolve({"model": {"backbone": name}}).model.recipe == Recipe(backbone=name)
    assert re.fullmatch("[0-9a-f]{40}", BACKBONES[name].revision)
    assert callable(pkgutil.resolve_name(BACKBONES[name].port))


def test_a_backbone_outside_the_table_is_refused_with_the_choices():
    with pytest.raises(InputError, match="resnet18"):
        resolve({"model": {"backbone": "vgg"}})
