"""Files of the cache, deleted or damaged."""

import re

import pytest


def cached(operator, pattern):
    (key,) = (key for key in operator.s3.under("cache/") if re.search(pattern, key))
    return key


@pytest.mark.parametrize(
    "lost",
    [
        "backbone.onnx",
        "backbone.json",
        "sources/",
        "images/.*tar",
        "images/.*gz",
        r"embeddings/.*/\w+\.npy",
        "embeddings/.*features.npy",
        "embeddings/.*gz",
        r"patches/.*\.f16",
        "patches/.*gz",
    ],
)
def test_any_one_file_of_the_cache_is_made_again(operator, lost):
    operator.delete(cached(operator, lost))
    run = operator.run(split={"seed": 1})
    assert run.status == "registered", run.reasons
    assert not run.step("prepare" if "backbone" in lost else "process").cached


def test_a_damaged_table_is_passed_over_and_a_damaged_array_is_named(operator):
    array = cached(operator, "features.npy")
    for key in (cached(operator, "images/.*gz"), array):
        operator.s3.write(key, b"damaged")
    run = operator.run(split={"seed": 1})
    assert f"{array} is damaged. Delete it" in run.reasons[0]
    operator.delete(array)
    assert operator.retry(run).status == "registered"
