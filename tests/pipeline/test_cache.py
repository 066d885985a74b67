from nestling.aws.image_cache import ImageCache, Source
from nestling.core.layout import RunKeys
from nestling.core.rows import Row
from nestling.core.runs import Plan
from nestling.pipeline.train import jobs
from tests.pipeline.uploads import planned


def test_a_cache_too_large_for_a_function_to_read_is_left_to_the_job(services, monkeypatch):
    run = planned(services)
    plan = services.bucket.read(RunKeys(run.id).plan, Plan)
    cache = ImageCache(services.bucket, plan.backbone_key)
    rows = services.bucket.read_lines(RunKeys(run.id).rows, Row)
    cache.add_embeddings("first", b"", ["hash"])
    cache.add_sources("first", [Source(row.uri, row.etag, "hash") for row in rows])
    monkeypatch.setattr(jobs, "MAX_SHARDS_CHECKED", 1)
    assert jobs.Process(services, run, plan).is_cached()
    cache.add_sources("second", [])
    assert not jobs.Process(services, run, plan).is_cached()
