"""The trade-off's pages, without a browser. tests/e2e/test_decisions.py moves its controls in one."""

import html
import re

import pytest

from nestling.core.storage.layout import RunKeys
from nestling.pipeline.dataset.manifests import overrides
from tests.api.conftest import console_over
from tests.policies.colours import CRACK, FINE, to_the_end, trained


@pytest.fixture
def console(services, call):
    return console_over(call, services.clients)


@pytest.mark.parametrize(("tags", "focus"), [(False, f"but:{FINE}"), (True, f"only:{CRACK}")])
def test_each_number_opens_its_images_and_use_this_asks_for_what_is_shown(
    services, project, console, tags, focus
):
    run = to_the_end(services, trained(services, tags=tags))
    address, moved = f"/runs/{run.id}/policy", {"focus": focus, "miss": 2, "false_alarm": 1, "precision": 85}
    page = console.get(address, query_string=moved).text
    assert "st.ain <b>" not in page
    wanted = {"costs": {CRACK: {"*": 2}} if tags else {"*": {FINE: 2}}, "min_precision": 0.85}
    tried = project.tradeoff(1, {"decision": wanted})
    links = {
        name: html.unescape(url) for url, name in re.findall(r'href="([^"]+)" id="policy-(\w+)-images"', page)
    }
    assert links.keys() == {"missed", "false_alarms", "review"}
    for name, url in links.items():
        images = console.get(url).text
        assert f'<span class="tally">{getattr(tried, name)}</span>' in images
        assert images.count("<img ") == min(getattr(tried, name), 24)

    started = services.runs.get(console.post(address, data=moved).location.rpartition("/")[2])
    assert overrides(services, started.manifest)[0]["decision"] == wanted


def test_a_slip_is_explained_and_so_is_a_run_with_no_held_out_answers(services, console):
    run = to_the_end(services, trained(services))
    for query, words in [
        ("miss=lots", "as a number"),
        ("miss=-1", "cannot be -1"),
        ("miss=nan", "cannot be nan"),
        ("precision=100", "100% cannot be promised"),
        ("focus=only:fien", "Did you mean"),
        ("decision=[]", "decision"),
    ]:
        refused = console.get(f"/runs/{run.id}/policy?{query}")
        assert (refused.status_code, words in refused.text) == (400, True), query
    services.clients["s3"].delete_object(Bucket=services.bucket.name, Key=RunKeys(run.id).held_out)
    services.runs.update(run.id, lambda stored: stored.finish("registered", []))
    assert "kept no held-out answers" in console.get(f"/runs/{run.id}/policy").text
