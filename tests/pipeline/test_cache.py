from nestling.aws.image_cache import ImageCache, Source, StoredImage, new_shard_name
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import Span
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import RunKeys
from nestling.pipeline.train import data
from tests.pipeline.uploads import planned


def test_pixels_are_cached_by_their_size_and_the_usual_size_is_where_it_always_was(services):
    usual, larger = ImageCache(services.bucket, "key"), ImageCache(services.bucket, "key", 448)
    rows = [Row("s3://b/a.jpg", "cat", 1, manifest="m", etag="e")]
    usual.add_sources("first", [Source("s3://b/a.jpg", "e", "hash")])
    assert (list(usual.sources(rows)), larger.sources(rows)) == (["s3://b/a.jpg"], {})
    assert usual.pixels_key("first") == "cache/recipe-1/images/first.tar" != larger.pixels_key("first")


def test_a_cache_too_large_for_a_function_to_read_is_left_to_the_job(services, monkeypatch):
    run = planned(services)
    plan = services.bucket.read(RunKeys(run.id).plan, Plan)
    cache = ImageCache(services.bucket, plan.backbone_key)
    rows = services.bucket.read_lines(RunKeys(run.id).rows, Row)
    span = Span(shard="first", offset=0, length=0)
    cache.add_images("first", b"", [StoredImage("hash", span, span, "")])
    cache.add_embeddings("first", b"", ["hash"], b"features")
    cache.add_patches("first", {"hash": b"patches"})
    cache.add_sources("first", [Source(row.uri, row.etag, "hash") for row in rows])
    monkeypatch.setattr(data, "MAX_SHARDS_CHECKED", 1)
    assert data.Process(services, run, plan).is_cached()
    cache.add_sources("second", [])
    assert not data.Process(services, run, plan).is_cached()


def test_each_pixel_range_has_a_cache_of_its_own(services):
    ranges = (None, (0, 1023), (0.0, 1023.0), (0, 4095))
    keys = [ImageCache(services.bucket, "key", pixel_range=given).pixels_key("first") for given in ranges]
    assert keys[1] == keys[2]
    assert len(set(keys)) == 3


def test_a_format_that_an_older_release_refused_is_tried_again(services):
    cache, rows = ImageCache(services.bucket, "key"), [Row("s3://b/a.avif", "cat", 1, manifest="m", etag="e")]
    refusal = "not an image in JPEG, PNG, WebP, BMP, TIFF or GIF format. Replace the file."
    cache.add_sources("first", [Source("s3://b/a.avif", "e", "hash", refusal)])
    assert cache.unprocessed(rows) == rows


def test_only_the_tiffs_that_an_older_release_cached_are_processed_again(services):
    def store(cache, shard, names):
        span = Span(shard=shard, offset=0, length=0)
        cache.add_images(shard, b"", [StoredImage(name, span, span, "") for name in names])
        cache.add_embeddings(shard, b"", names, b"features")
        cache.add_sources(shard, [Source(f"s3://b/{name}", "e", name) for name in names])

    cache, other = ImageCache(services.bucket, "key"), ImageCache(services.bucket, "other")
    rows = [Row(f"s3://b/{name}", "cat", 1, manifest="m", etag="e") for name in ("a.TIF", "b.jpg")]
    store(cache, "f" * 32, ["a.TIF", "b.jpg"])
    store(other, "e" * 32, ["a.TIF", "b.jpg"])
    assert cache.unprocessed(rows) == rows[:1]
    store(cache, new := new_shard_name(), ["a.TIF"])
    assert (cache.unprocessed(rows), other.unprocessed(rows)) == ([], rows[:1])
    assert cache.images_of(["a.TIF"])["a.TIF"].pixels.shard == new
    assert new in next(cache.embedding_shards())[0]
