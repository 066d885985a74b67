"""Decides whether a run keeps the recipe of the run before it, or chooses afresh.

Only choices are kept: the backbone configuration, the heads and their strengths. Every weight is fitted
again, since one that had seen an image would flatter that image's held-out answer and the calibration.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from nestling.aws.erased_images import erased_images
from nestling.core.dataset.churn import Churn
from nestling.core.dataset.rows import Row
from nestling.core.models.selection import ModelSelection
from nestling.core.runs.run import Plan, Run
from nestling.core.storage.archives import digest
from nestling.core.storage.formats import DamagedError
from nestling.core.storage.layout import RunKeys
from nestling.core.wording import counted
from nestling.pipeline.jobs import code
from nestling.pipeline.services import Services


def keep_or_choose(services: Services, run: Run, plan: Plan, rows: Sequence[Row]) -> None:
    """Sets the plan's `churn`, and its `keep` if little has changed since the recipe was chosen."""
    classes = Counter(label for row in rows for label in row.labels)
    conditions = _conditions(services, plan)
    plan.churn = Churn(run=run.id, conditions=conditions, images=len(rows), classes=classes)
    # A search and a user's script make their own choices.
    if plan.force or plan.settings.tuning.trials > 1 or plan.settings.training.entry_point:
        return
    if not (earlier := _last_choice(services, run)):
        return
    recipe, churn = earlier
    if (
        churn.conditions == conditions
        and churn.is_small(classes)
        and bool(recipe.passes) == bool(plan.passes)
    ):
        few = counted(churn.changed, "image has", "images have")
        why = f"It is kept from run {churn.run}, since which only {few} changed. --force chooses afresh."
        plan.keep, plan.churn = recipe.model_copy(update={"why": why}), churn


def _conditions(services: Services, plan: Plan) -> str:
    """A choice must not outlast an image that it was made on, or its move into the test split."""
    erased = erased_images(services.bucket, plan.project)
    return digest(
        plan.settings.model_dump(mode="json", include={"model", "training", "tuning", "split"}),
        plan.task,
        plan.normal,
        plan.defects,
        plan.backbone_key,
        *plan.passes,
        *plan.stated,
        code.model_digest(),
        plan.split_round,
        sorted(erased.hashes | erased.etags),
    )


def _last_choice(services: Services, run: Run) -> tuple[ModelSelection, Churn] | None:
    """The recipe of the run that this one's changes are counted from, whatever its verdict was."""
    with suppress(DamagedError):
        last = services.runs.find(run.changes.since) if run.changes and run.changes.since else None
        plan = services.bucket.find(RunKeys(last.trainer).plan, Plan) if last else None
        if run.changes and last and last.recipe and plan and plan.churn:
            return last.recipe, plan.churn.after(run.changes)
    return None
