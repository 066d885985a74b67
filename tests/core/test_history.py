from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from nestling.core.history import Decision, History
from nestling.core.storage.documents import now

EARLIER = now() - timedelta(days=1)


def decide(history, version, approval, **more):
    history.record(Decision(version=version, approval=approval, **{"time": now(), **more}))


def release(history, outcome="live"):
    history.open_release(history.due()).finish(outcome)


def after(*versions):
    history = History()
    for version in versions:
        decide(history, version, "approved")
        release(history)
    return history


@settings(derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from(["approved", "rejected", "pending"]))), st.randoms()
)
def test_any_order_of_repeated_events_wants_the_version_last_approved_and_still_so(made, chance):
    approved = []
    for version, approval in made:
        approved = [other for other in approved if other != version] + [version] * (approval == "approved")
    events = [
        Decision(version=version, approval=approval, time=EARLIER + timedelta(seconds=second))
        for second, (version, approval) in enumerate(made)
    ]
    history = History()
    for event in chance.sample(events * 2, 2 * len(events)):
        history.record(event)
    assert history.wanted() == (approved[-1] if approved else None)
    assert len(history.timeline()) == len(made)


def test_a_late_event_corrects_the_time_that_a_metadata_write_moved():
    history = History()
    decide(history, 1, "approved", time=EARLIER + timedelta(seconds=30), source="registry")
    decide(history, 2, "approved", time=EARLIER + timedelta(seconds=20))
    decide(history, 1, "approved", time=EARLIER + timedelta(seconds=10))
    assert history.wanted() == 2


def test_one_decision_reported_three_ways_is_shown_once_with_its_author():
    history, time = History(), EARLIER.replace(microsecond=500_000)
    decide(history, 1, "approved", time=time, source="registry")
    decide(history, 1, "approved", time=time.replace(microsecond=0), by="the API's role")
    decide(history, 1, "approved", time=time, by="a person", source="nestling")
    assert [decision.by for decision in history.timeline()] == ["a person"]


def test_nothing_is_due_once_the_wanted_version_is_live():
    assert after(1, 2).due() is None


def test_one_release_runs_at_a_time():
    history = after(1)
    decide(history, 2, "approved")
    history.open_release(2)
    decide(history, 3, "approved")
    assert history.due() is None
    history.active.finish("live")
    assert history.due() == 3


def test_approving_an_older_version_again_returns_to_it():
    history = after(1, 2)
    decide(history, 1, "approved")
    assert history.due() == 1


def test_a_rejection_returns_to_the_last_live_version_not_to_one_that_was_overtaken():
    history = after(1)
    decide(history, 2, "approved")
    decide(history, 3, "approved")
    release(history)
    decide(history, 3, "rejected")
    assert history.due() == 1
    release(history)
    assert history.due() is None


def test_rejecting_the_only_version_leaves_it_serving():
    history = after(1)
    decide(history, 1, "rejected")
    assert (history.due(), history.live.version, history.stranded) == (None, 1, True)
    assert history.baseline() == 1


def test_a_failed_release_is_not_tried_again_until_it_is_approved_again():
    history = after(1)
    decide(history, 2, "approved")
    release(history, "rolled back")
    assert (history.wanted(), history.due()) == (1, None)
    decide(history, 2, "approved")
    assert history.due() == 2


def test_failing_to_redeploy_the_live_version_does_not_demote_it():
    history = after(1, 2)
    history.restarted = now()
    release(history, "failed")
    assert (history.wanted(), history.due()) == (2, None)


def test_a_stopped_project_releases_nothing():
    history = after(1)
    history.stopped = True
    decide(history, 2, "approved")
    assert (history.due(), history.live) == (None, None)
