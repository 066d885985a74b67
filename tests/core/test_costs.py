import re

import pytest

from nestling.core.models.backbones import DEFAULT_CONFIG
from nestling.core.runs.costs import estimate
from nestling.core.settings import resolve

MILLION = 1_000_000


def cost(images=MILLION, new=MILLION, prepared=True, **layer):
    return estimate(resolve(layer), DEFAULT_CONFIG, images, new, prepared)


def test_a_small_retrain_pays_for_waiting_for_four_hosts():
    small = cost(1000, 50)
    assert (small.hosts, small.minutes, small.dollars, small.warning) == (4, 21, 0.14, None)
    assert cost(1000, 1000, prepared=False).hosts == 5


def test_one_host_cannot_embed_a_million_in_time_and_the_advised_number_can():
    alone = cost()
    hosts = int(re.search(r"Set processing.instances to (\d+)", alone.warning)[1])
    shared = cost(processing={"instances": hosts})
    assert shared.warning is None
    assert cost(processing={"instances": hosts - 1}).warning
    assert shared.minutes < alone.minutes / 3
    assert shared.dollars == pytest.approx(alone.dollars, rel=0.05)


def test_a_larger_host_is_quicker_and_an_unknown_price_is_not_guessed():
    assert cost(processing={"instance_type": "ml.c5.18xlarge"}).warning is None
    unknown = cost(training={"instance_type": "ml.g5.xlarge"})
    assert unknown.dollars is None
    assert "$" not in unknown.summary


def test_work_that_cannot_be_foreseen_is_named():
    assert "apart from" not in cost().summary
    summary = cost(training={"mode": "finetune"}, tuning={"trials": 4}).summary
    assert summary.endswith("apart from fine-tuning and further trials.")
