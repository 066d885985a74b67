"""Runs' evidence as one HTML file that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from nestling.core.documents import now
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.images import ImageQuery, ImageSet, image_page
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.training import training_view
from nestling.pipeline.services import Services
from nestling.pipeline.views import View, decision_view
from nestling.reports import charts, rendering

# These keep a run's share of the file to a few megabytes, which still goes by email.
GALLERY_IMAGES = 24
CELL_IMAGES = 12
CELL_BUDGET = 400


def render_report(services: Services, evidence: Sequence[Evidence], tuning_page: str | None) -> str:
    stylesheet = "".join((rendering.STATIC / name).read_text("utf-8") for name in rendering.STYLES)
    reports = [each.view() | {"decisions": _decisions(services, each)} for each in evidence]
    carried = _Carried(services, evidence)
    for report in reports:
        carried.choose_cells(report)
    templates = rendering.environment()
    templates.globals["offline"] = carried
    return templates.get_template("offline.html").render(
        reports=reports, tuning=tuning_page, stylesheet=Markup(stylesheet), written=now().isoformat()
    )


def _decisions(services: Services, evidence: Evidence) -> list[View]:
    timeline = services.projects.history(evidence.run.project).timeline()
    return [decision_view(decision) for decision in timeline if decision.version == evidence.run.version]


@dataclass(frozen=True)
class _Popover:
    id: str
    run: str
    query: dict[str, str]
    page: View


class _Carried:
    """Gives the templates what the console would fetch on demand."""

    def __init__(self, services: Services, evidence: Sequence[Evidence]) -> None:
        self._services = services
        self._evidence = {each.run.id: each for each in evidence}
        self.popovers: dict[tuple[str, ...], _Popover] = {}

    def choose_cells(self, report: View) -> None:
        """Embed the images behind the largest confusions, then the diagonal and the weakest classes."""
        if not (scores := report["scores"]):
            return
        run, matrix, room = report["run"]["id"], scores["matrix"], CELL_BUDGET
        cells = [
            (label == predicted, -images, label, predicted)
            for label, row in zip(matrix["classes"], matrix["counts"], strict=True)
            for predicted, images in zip(matrix["classes"], row, strict=True)
            if images
        ]
        pairs = [(cell["label"], cell["predicted"]) for cell in scores["confusions"]]
        pairs += [(label, predicted) for *_, label, predicted in sorted(cells)]
        queries = [{"label": label, "predicted": predicted} for label, predicted in dict.fromkeys(pairs)]
        queries += [
            {"set": "mistakes", "label": c["name"]} for c in scores["classes"] if c["recall"]["value"] < 1
        ]
        for query in queries:
            if room <= 0:
                return
            page = image_page(self._evidence[run], ImageQuery.model_validate(query | {"limit": CELL_IMAGES}))
            self.popovers[_key(run, query)] = _Popover(f"images-{len(self.popovers)}", run, query, page)
            room -= len(page["items"])

    def popover(self, run: str, **query: str) -> str | None:
        found = self.popovers.get(_key(run, query))
        return found.id if found else None

    def gallery(self, run: str, name: ImageSet) -> View:
        return image_page(self._evidence[run], ImageQuery(set=name, limit=GALLERY_IMAGES))

    def problems(self, run: str) -> View:
        return Paging(limit=50).forwards(self._evidence[run].data_report.problems)

    def training(self, run: str) -> tuple[View, list[Markup]]:
        view = training_view(self._services, self._evidence[run].run)
        return view, charts.curves(view["epochs"])


def _key(run: str, query: dict[str, str]) -> tuple[str, ...]:
    return run, *(query.get(name, "") for name in ("set", "label", "predicted"))
