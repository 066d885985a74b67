"""An evaluation with its verdict, arranged for reading."""

from nestling.core.gate.verdict import judge
from nestling.core.settings.schema import Gate
from nestling.core.tasks.documents import BaseEvaluation
from nestling.core.tasks.review import REVIEWS
from nestling.pipeline.review.views import View


def scores_view(evaluation: BaseEvaluation, gate: Gate) -> View:
    verdict = judge(evaluation, gate)
    return {
        "passed": verdict.passed,
        "checks": [check._asdict() for check in sorted(verdict.checks, key=lambda check: check.passed)],
        "holds": list(verdict.holds),
        "doubt": verdict.doubt,
        "best": evaluation.best and evaluation.best.model_dump(),
        "relabelled": evaluation.relabelled and evaluation.relabelled.model_dump(),
        **REVIEWS[evaluation.task].figures(evaluation),
    }
