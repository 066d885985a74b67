"""What the Traffic page and the labelling queue show."""

import base64
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from pydantic import Field

from nestling.core.errors import NotFoundError
from nestling.core.traffic.documents import CheckedImage, DriftCheck, SuggestionList
from nestling.core.traffic.keys import KEPT_FOR, CheckKeys
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.views import View
from nestling.pipeline.services import Services
from nestling.pipeline.watch import checks, labels
from nestling.pipeline.watch.captures import given_labels


class CapturedImageQuery(Paging):
    marked: Literal["unknown", "review"] | None = None
    label: str | None = None
    finding: int | None = Field(default=None, ge=0)


def check_page(services: Services, project: str, paging: Paging) -> View:
    def show(ids: Sequence[str]) -> list[View]:
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda id: services.bucket.find(CheckKeys(project, id).result, DriftCheck), ids)
        return [_check_view(check) for check in found if check]

    state, release = checks.state_of(services, project), services.projects.history(project).last_live
    capture = release.capture / 100 if release else 0
    return paging.backwards(state.checks, show) | {"capture": capture, "checking": bool(state.pending)}


def captured_image_page(services: Services, project: str, id: str, query: CapturedImageQuery) -> View:
    keys = CheckKeys(project, id)
    if not (check := services.bucket.find(keys.result, DriftCheck)):
        raise NotFoundError(f"{project} has no check {id}. Checks are kept for {KEPT_FOR.days} days.")
    images, reason = list(services.bucket.read_lines(keys.images, CheckedImage)) if check.images else [], None
    if query.finding is not None:
        if query.finding >= len(check.findings):
            raise NotFoundError(f"Check {id} has no finding {query.finding}. They count from 0.")
        finding = check.findings[query.finding]
        images, reason = [images[row] for row in finding.examples], finding.reason
    images = [
        image
        for image in images
        if (not query.marked or getattr(image, query.marked)) and query.label in (None, *image.names)
    ]
    page = query.forwards(images, lambda shown: [image.model_dump(mode="json") for image in shown])
    return page | {"reason": reason, "source": check.source}


def suggestion_page(services: Services, project: str, paging: Paging) -> View:
    lists, given = labels.newest(services.bucket, project), given_labels(services.bucket, project)
    page = paging.forwards(lists, lambda shown: [_summary(each, given) for each in shown])
    return page | {"live_accuracy": [each.model_dump() for each in labels.live_accuracy(lists, given)]}


def queue(services: Services, project: str, id: str) -> View:
    found, given = labels.read(services.bucket, project, id), given_labels(services.bucket, project)
    images = [
        image.model_dump(exclude={"picture"}) | {"split": image.split, "given": given.get(image.uri)}
        for image in found.images
    ]
    return _summary(found, given) | {"classes": found.classes, "images": images}


def picture(services: Services, project: str, id: str, uri: str) -> View:
    for image in labels.read(services.bucket, project, id).images:
        if image.uri == uri:
            return {"image": base64.b64encode(services.bucket.get_span(image.picture)).decode()}
    raise NotFoundError(f"{uri!r} is not one of the suggested images.")


def _check_view(check: DriftCheck) -> View:
    view = check.model_dump(mode="json", exclude={"format": True, "findings": {"__all__": {"examples"}}})
    return view | {"drifted": bool(check.findings), "reasons": check.reasons, "source": check.source}


def _summary(found: SuggestionList, given: dict[str, list[str]]) -> View:
    view = found.model_dump(mode="json", exclude={"format", "images", "classes"})
    return view | {"count": len(found.images), "done": sum(image.uri in given for image in found.images)}
