"""Runs' evidence as one HTML file that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from nestling.aws.set_evaluations import results_of
from nestling.core.runs.run import Run
from nestling.core.storage.documents import now
from nestling.core.tasks.review import REVIEWS
from nestling.pipeline.review.evidence import Evidence
from nestling.pipeline.review.images import ImageQuery, ImageSet, image_page
from nestling.pipeline.review.paging import Paging
from nestling.pipeline.review.training import training_view
from nestling.pipeline.review.views import DecisionSummary, EvaluationSummary, View
from nestling.pipeline.services import Services
from nestling.reports import charts, rendering

# These keep a run's share of the file to a few megabytes, which still goes by email.
GALLERY_IMAGES = 24
CELL_IMAGES = 12
CELL_BUDGET = 400


def render_report(services: Services, evidence: Sequence[Evidence], tuning_page: str | None) -> str:
    stylesheet = "".join((rendering.STATIC / name).read_text("utf-8") for name in rendering.STYLES)
    reports = [each.view() | _version_history(services, each.run) for each in evidence]
    embedded = _Embedded(services, evidence)
    for report in reports:
        embedded.add_popovers(report)
    templates = rendering.environment()
    templates.globals["offline"] = embedded
    return templates.get_template("offline.html").render(
        reports=reports, tuning=tuning_page, stylesheet=Markup(stylesheet), written=now().isoformat()
    )


def _version_history(services: Services, run: Run) -> View:
    """What became of the run's version."""
    timeline = services.projects.history(run.project).timeline()
    return {
        "decisions": [DecisionSummary.from_record(d).to_dict() for d in timeline if d.version == run.version],
        "evaluations": [
            EvaluationSummary.of(each).to_dict() for each in results_of(services.bucket, run.reused or run.id)
        ],
    }


@dataclass(frozen=True)
class _Popover:
    id: str
    task: str
    query: dict[str, str]
    page: View


class _Embedded:
    """Gives the templates what the console would fetch on demand."""

    def __init__(self, services: Services, evidence: Sequence[Evidence]) -> None:
        self._services = services
        self._evidence = {each.run.id: each for each in evidence}
        self.popovers: dict[tuple[str, ...], _Popover] = {}

    def add_popovers(self, report: View) -> None:
        if not (scores := report["scores"]):
            return
        run, room = report["run"]["id"], CELL_BUDGET
        for query in REVIEWS[scores["task"]].linked_images(scores):
            if room <= 0:
                return
            page = image_page(self._evidence[run], ImageQuery.model_validate(query | {"limit": CELL_IMAGES}))
            name = f"images-{len(self.popovers)}"
            self.popovers[_key(run, query)] = _Popover(name, scores["task"], query, page)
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
        return view, charts.learning_curves(view["epochs"])


def _key(run: str, query: dict[str, str]) -> tuple[str, ...]:
    return run, *(query.get(name, "") for name in ("set", "label", "predicted"))
