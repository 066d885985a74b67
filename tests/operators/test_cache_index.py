"""A run beside other projects' images, which the cache's index lets it pass over."""

import pytest

from nestling.aws import shard_index
from nestling.aws.bucket import Bucket
from nestling.aws.image_cache import ImageCache, Source, StoredImage
from nestling.core.dataset.examples import Example
from nestling.core.dataset.splits import Span
from nestling.core.runs.run import Plan
from nestling.core.storage.layout import RunKeys
from tests.simulation.programs import CLASSES, photo
from training.backbones.prepared import Embedder

INDEX = "cache/recipe-1/index.gz"


@pytest.fixture
def crowded(operator):
    """Its cache has many shards of others' images, and a run has since indexed them."""
    bucket, span = operator.services.bucket, Span(shard="", offset=0, length=0)
    cache = ImageCache.of(bucket, bucket.read(RunKeys(operator.runs[0].id).plan, Plan))
    for shard in (f"others-{number}" for number in range(shard_index.MAX_UNCOVERED + 1)):
        cache.add_images(shard, b"", [StoredImage(shard, span, span, "")])
        cache.add_embeddings(shard, b"", [shard], b"features")
        cache.add_patches(shard, {shard: b"patches"})
        cache.add_sources(shard, [Source(f"s3://elsewhere/{shard}", "etag", shard)])
    assert operator.run(photos=6).status == "registered"
    return operator


@pytest.fixture
def embedded(monkeypatch):
    seen, look = [], Embedder.extract
    monkeypatch.setattr(Embedder, "extract", lambda *given: seen.append(given) or look(*given))
    return seen


def test_a_run_opens_no_table_of_others_images_and_embeds_only_its_new_ones(crowded, embedded, monkeypatch):
    opened, open_object = [], Bucket.open
    monkeypatch.setattr(
        Bucket, "open", lambda bucket, key, **more: opened.append(key) or open_object(bucket, key, **more)
    )
    run = crowded.run(photos=7)
    assert (run.status, sum(run.splits.values()), len(embedded)) == ("registered", 14, 2)
    assert [key for key in opened if "/sources/" in key]
    assert not [key for key in opened if "others-" in key]


def test_a_known_image_under_a_new_name_is_not_embedded_again(crowded, embedded):
    examples = []
    for label in CLASSES[:2]:
        for number in range(6):
            crowded.s3.write(key := f"moved/{label}-{number}.png", photo(label, number))
            examples.append(Example(crowded.services.bucket.uri(key), label, len(examples) + 1))
    assert (crowded.submit(examples).status, embedded) == ("registered", [])


@pytest.mark.parametrize("left", [None, b"", b"damaged", "cut short"])
def test_a_lost_or_damaged_index_costs_no_image_and_is_made_again(crowded, embedded, left):
    whole = crowded.s3.read(INDEX)
    crowded.s3.write(INDEX, whole[:-20] if left == "cut short" else left)
    assert (crowded.run(photos=7).status, len(embedded)) == ("registered", 2)
    assert len(crowded.s3.read(INDEX)) > len(whole)


def test_images_that_the_index_names_and_the_cache_has_lost_are_made_again(crowded, embedded):
    crowded.delete("cache/recipe-1/embeddings/")
    assert (crowded.run(photos=6, split={"seed": 1}).status, len(embedded)) == ("registered", 12)
