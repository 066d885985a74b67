import pytest

from nestling.aws.clients import Clients
from nestling.aws.tuning.requests import BASIS, parents_for, with_inherited
from nestling.core.errors import InputError
from nestling.core.settings.tuning import TuningSettings
from tests.tuning.account import warm_start

LIKE_OURS = {
    "ranges": {"CategoricalParameterRanges": [{"Name": "dropout", "Values": ["0", "0.1"]}]},
    "static": {"epochs": "5", "sagemaker_program": "train.py", "_tuning_objective_metric": "validation:loss"},
    "goal": ("Minimize", "validation:loss"),
}


def parents(account, *names, trials=10):
    found = parents_for(Clients(account.session), names, TuningSettings(trials=trials), ["epochs", "dropout"])
    return [job.name for job in found]


def test_ancestors_are_added_nearest_first_while_there_is_room(account):
    account.job("job0", **LIKE_OURS, **warm_start("deleted"))
    for number in range(1, 7):
        account.job(f"job{number}", **LIKE_OURS, **warm_start(f"job{number - 1}"))
    assert parents(account, "job1") == ["job1", "job0"]
    assert parents(account, "job6") == ["job6", "job5", "job4", "job3", "job2"]


def test_parents_trials_count_towards_the_limit(account):
    account.trial(account.job("old", **LIKE_OURS), {"dropout": 0})
    account.trial(account.job("new", **LIKE_OURS, **warm_start("old")), {"dropout": 0})
    assert parents(account, "new", trials=749) == ["new"]
    with pytest.raises(InputError, match="past 750"):
        parents(account, "new", trials=750)


@pytest.mark.parametrize(
    ("difference", "said"),
    [
        ({"status": "InProgress"}, "still running"),
        ({"goal": ("Maximize", "validation:accuracy")}, "maximises validation:accuracy"),
        ({"static": {"l2": "1"}}, "only one of them has epochs, l2"),
    ],
)
def test_a_parent_that_sagemaker_would_refuse_is_refused(account, difference, said):
    with pytest.raises(InputError, match=said):
        parents(account, account.job("parent", **LIKE_OURS | difference))


def test_a_child_has_its_parents_variables_or_is_refused(account):
    def job(name, variables, **more):
        account.jobs[account.job(name, **LIKE_OURS, **more)]["TrainingJobDefinition"]["Environment"] = (
            variables
        )

    def inherited(*names):
        ours = {"REGION": "here"}
        found = parents_for(
            Clients(account.session), names, TuningSettings(trials=2), ["epochs", "dropout"], ours
        )
        return [parent.name for parent in found], with_inherited(ours, found)

    job("first", {"REGION": "here", BASIS: "1"})
    job("second", {"REGION": "here", BASIS: "2"}, **warm_start("first"))
    job("moved", {"REGION": "there"})
    assert inherited("second") == (["second"], {"REGION": "here", BASIS: "2"})
    with pytest.raises(InputError, match=f"first ran with another {BASIS}"):
        inherited("second", "first")
    with pytest.raises(InputError, match="moved ran with another REGION"):
        inherited("moved")
