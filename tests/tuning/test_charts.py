import pytest

from nestling.aws.clients import Clients
from nestling.core.errors import InputError
from nestling.reports.tuning import tuning_chart
from nestling.reports.tuning.results import load_results, permutation_importances


def results(account, job):
    return load_results(Clients(account.session), job, trials_only=True, cache=None)


def panels(spec):
    return {panel["title"]["text"]: panel for row in spec["vconcat"] for panel in row["hconcat"]}


def test_the_chart_is_valid_vega_lite_with_each_panel_scaled_as_its_range_declares(account):
    chart = tuning_chart(account.search("job", 9), account.session, job_metrics="train:loss", cache=False)
    found = panels(chart.to_dict(validate=True))
    assert {"Trials ranked", "What mattered", "val:loss", "train:loss", "CPU use", "GPU use"} <= found.keys()
    assert "Memory use" not in found

    def scale(name):
        return found[name]["layer"][-1]["encoding"]["x"]["scale"]

    assert [scale(name).get("type") for name in ("learning_rate", "dropout", "momentum")] == [
        "log",
        None,
        "log",
    ]
    assert scale("momentum")["reverse"]
    dense = [name for name, panel in found.items() if panel["layer"][0]["mark"]["type"] == "area"]
    assert dense == ["layers", "optimizer"]


def test_importance_finds_what_the_results_hang_on(account):
    found = permutation_importances(results(account, account.search("job", 80)))
    assert list(found.shares)[:2] == ["learning_rate", "optimizer"]
    assert sum(found.shares.values()) == pytest.approx(1)
    assert found.out_of_bag_r2 > 0.7


def test_importance_is_not_claimed_from_a_few_trials_or_from_noise(account):
    assert permutation_importances(results(account, account.search("few", 7))) is None
    account.job("noise")
    for number in range(40):
        account.trial("noise", {"layers": number % 4 + 1}, [number * 37 % 41])
    assert permutation_importances(results(account, "noise")).out_of_bag_r2 < 0.2


def test_a_misspelt_metric_is_refused(account):
    with pytest.raises(InputError, match=r"no metric train_loss\. Did you mean train:loss"):
        tuning_chart(account.search("job", 1), account.session, job_metrics=["train_loss"], cache=False)


def test_long_curves_are_thinned_but_keep_both_ends(account):
    account.trial(account.job("job"), {}, [float(n) for n in range(4500)])
    chart = tuning_chart("job", account.session, cache=False)
    values = [row["value"] for row in chart.datasets["curve0"]]
    assert (values[0], values[-1]) == (0, 4499)
    assert len(values) < 4000
