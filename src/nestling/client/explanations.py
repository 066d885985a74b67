"""Showing where a version sees a class, and which training images are most like a photo."""

from pathlib import Path

from nestling.client.link import Link
from nestling.client.predictions import Images, gather
from nestling.core.errors import ConflictError, InputError
from nestling.core.results import Result


class Similar(Result):
    uri: str
    label: str
    """Its class, or its tags joined by `|`."""
    similarity: float
    """The cosine of the two embeddings."""
    picture: Path


class Explanation(Result):
    BRIEF = ("path", "label", "probability", "picture")
    path: str | None
    label: str
    probability: float
    heatmap: list[list[float]] | None
    """Rows of heat over the whole upright image. Above 0 is evidence for `label`."""
    picture: Path
    similar: list[Similar]


class Explanations(Result):
    version: int
    scale: float | None
    """The heat that the pictures draw in full colour."""
    notes: list[str]
    explanations: list[Explanation]


def explain(
    link: Link, project: str, images: Images, folder: Path, label: str | None, number: int | None
) -> Explanations:
    from nestling.reports.explanations import NO_HEATMAP, Explainer, as_jpeg  # It imports NumPy and Pillow.

    found, services = gather(images), link.open()
    history = services.projects.history(services.projects.require(project))
    if not (number := number or history.baseline()):
        raise ConflictError(f"No version of {project} is live. Name one, with --version.")
    run = services.runs.get(services.registry.version(project, number).require_run())
    explainer = Explainer(services.bucket, run.require_model())
    explainer.require(label)

    def save(name: str, data: bytes) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        return folder / name

    def one(place: int, image: Path | bytes) -> Explanation:
        path = None if isinstance(image, bytes) else image
        try:
            seen = explainer.explain(image if isinstance(image, bytes) else image.read_bytes(), label)
        except InputError as error:
            raise InputError(f"{path or f'Image {place}'}: {error}") from error
        # Numbered, since photos in different folders can share a name.
        stem = f"{place}-{path.stem:.100}" if path else str(place)
        similar = [
            Similar(
                uri=other.uri,
                label="|".join(other.labels),
                similarity=round(cosine, 4),
                picture=save(f"{stem}-similar-{rank}.jpg", services.bucket.get_span(other.thumbnail)),
            )
            for rank, (other, cosine) in enumerate(seen.similar, 1)
        ]
        return Explanation(
            path=path and str(path),
            label=seen.label,
            probability=seen.probability,
            heatmap=seen.heatmap,
            picture=save(f"{stem}.jpg", as_jpeg(seen.picture)),
            similar=similar,
        )

    explanations = [one(place, image) for place, image in enumerate(found, 1)]
    notes = [] if explainer.scale else [NO_HEATMAP]
    return Explanations(version=number, scale=explainer.scale, notes=notes, explanations=explanations)
