import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from nestling.analysis.splits.duplicates import SIZE, fingerprint, near_duplicates
from tests.splits.made_up import row, run


def texture(seed):
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 200, (n, n, 3), np.uint8)) for n in (6, 40)]
    return Image.blend(*(layer.resize((224, 224), Image.Resampling.BICUBIC) for layer in layers), 0.3)


def jpeg(image, quality=60):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def links(prints):
    return near_duplicates(np.frombuffer(b"".join(prints), np.uint8).reshape(-1, SIZE)).tolist()


@pytest.mark.parametrize(
    "alter",
    [
        lambda image: jpeg(image, 30),
        lambda image: jpeg(image.resize((100, 80))),
        lambda image: ImageEnhance.Brightness(image).enhance(1.5),
        lambda image: image.point(lambda value: 255 * (value / 255) ** 2),
        lambda image: image.convert("L").convert("RGB"),
    ],
)
def test_an_altered_copy_is_linked_to_its_original_only(alter):
    images = [texture(seed) for seed in range(5)]
    assert links(map(fingerprint, images + list(map(alter, images)))) == [[at, at + 5] for at in range(5)]


def test_parts_under_one_camera_are_not_lumped_together_but_a_copy_is_found():
    parts = [Image.blend(texture(0), texture(seed), 0.12) for seed in range(1, 31)]
    assert links(map(fingerprint, [*parts, jpeg(parts[7], 80)])) == [[7, 30]]


def test_blank_images_are_like_no_other():
    assert (
        links([fingerprint(Image.new("RGB", (224, 224), shade)) for shade in ("white", "black", "red")]) == []
    )


def test_a_crowd_of_equal_fingerprints_gives_a_linear_number_of_links():
    pairs = links([fingerprint(texture(0))] * 400)
    assert 399 <= len(pairs) <= 16 * 400
    assert len(np.unique(pairs)) == 400


def test_copies_of_100_birds_never_straddle_and_nothing_moves_as_the_project_grows(shared_data):
    paths = sorted((shared_data / "birds").glob("*/*.jpg"))[::4]

    def photo(path, name, alter=lambda image: image):
        with Image.open(path) as image:
            small = fingerprint(alter(image.convert("RGB")))
        return row(f"{name}{path}", path.parent.name)._replace(fingerprint=small)

    birds = [photo(path, "original") for path in paths]
    copies = [photo(path, "copy", lambda image: jpeg(image.reduce(2))) for path in paths[:200:2]]
    result, splits = None, {}
    for rows in (birds[::3], birds[::3] + birds[1::3] + copies[:50], birds + copies):
        result = run(rows, result)
        for each, split in zip(rows, result.splits, strict=True):
            assert splits.setdefault(each.sha256, split) == split is not None
    assert [splits[copy.sha256] for copy in copies] == [splits[bird.sha256] for bird in birds[:200:2]]
