from nestling.aws.bucket import PART_BYTES
from nestling.core.history import History

KEY = "projects/birds/history.json"


def test_a_large_file_goes_up_in_parts_and_arrives_whole(services, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.seek(PART_BYTES - 2)
        file.write(b"the end")
    services.bucket.upload("large", tmp_path / "large")
    assert services.bucket.head("large")["ETag"].endswith('-2"')
    assert services.bucket.open("large", Range=f"bytes={PART_BYTES - 2}-").read() == b"the end"


def test_an_update_that_loses_a_race_is_made_again_on_the_winners_document(services):
    def sign(history):
        if not services.bucket.head(KEY):
            services.bucket.write(KEY, History(promoting="rival"))
        history.promoting = f"{history.promoting}, then us"

    updated = services.bucket.update(KEY, History, sign, absent=History)
    assert updated.promoting == services.bucket.read(KEY, History).promoting == "rival, then us"


def test_an_update_that_changes_nothing_writes_nothing(services):
    services.bucket.update(KEY, History, lambda history: None, absent=History)
    assert services.bucket.head(KEY) is None
