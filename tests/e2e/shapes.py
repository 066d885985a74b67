"""Seeded pictures of shapes, which any backbone tells apart and which are not near duplicates."""

import random

from PIL import Image, ImageDraw

CLASSES = ("circle", "stripes", "tri angle é")


def draw(label, seed):
    chance = random.Random(f"{label}/{seed}")

    def colour(low, high):
        return tuple(chance.randint(low, high) for _ in range(3))

    image = Image.frombytes("RGB", (12, 12), bytes(chance.randint(170, 255) for _ in range(432)))
    image = image.resize((96, 96), Image.Resampling.BICUBIC)
    pen, ink = ImageDraw.Draw(image), colour(0, 110)
    x, y, r = chance.randint(34, 62), chance.randint(34, 62), chance.randint(22, 32)
    if label == "circle":
        pen.ellipse((x - r, y - r, x + r, y + r), fill=ink)
    elif label == "stripes":
        slant = chance.randint(-30, 30)
        for top in range(-40 + chance.randint(0, 9), 140, chance.randint(9, 15)):
            pen.line((0, top, 96, top + slant), fill=ink, width=4)
    else:
        pen.regular_polygon((x, y, r + 6), 3, rotation=chance.randint(0, 119), outline=ink, width=3)
    return image


def write_shapes(folder, seeds=range(20), classes=CLASSES):
    for label in classes:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            draw(label, seed).save(folder / label / f"{seed}.png")
    return folder
