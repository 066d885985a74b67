"""From a dataset to the heads that are kept, with answers for images that they did not train on."""

from dataclasses import dataclass, replace
from functools import cached_property

from nestling.core.settings.training import Training
from training.fit.cluster import Cluster
from training.fit.metrics import History
from training.heads.data import Data, HeldOut
from training.heads.ensemble import blend
from training.heads.linear import Part
from training.heads.probe import Probe
from training.heads.selection import Chosen, Heads, choose, other_heads
from training.heads.trainer import CURVE_ROWS, train_head


@dataclass
class Model:
    data: Data
    chosen: Chosen
    history: History
    """The probe's curves, from the train split alone."""

    @cached_property
    def on_train(self) -> list[Part]:
        """Fitted without the validation split, which can therefore judge it."""
        return self.chosen.fit(self.data.train)

    def on_both(self) -> tuple[list[Part], HeldOut]:
        data, chosen = self.data, self.chosen
        if len(chosen.rows) < len(data.all):
            # Heads that were fitted on a sample say little of how sure the whole split makes them.
            rows = data.with_patches(data.validation) if "patches" in chosen.candidates else data.validation
            rows = rows[:CURVE_ROWS]
            if len(data.task.taught(data.labels[rows])) == data.classes:
                logits = [data.logits([each.fit(data.train)], rows) for each in chosen.candidates.values()]
                chosen = replace(chosen, rows=rows, blend=blend(logits, data.labels[rows], data.task))
        return chosen.fit(data.all), HeldOut(chosen.rows, chosen.blend.logits)


def choose_model(
    data: Data, settings: Training, l2: float | None = None, live: Heads = (), cluster: Cluster | None = None
) -> Model:
    """`l2` is the probe's strength, so naming it asks for the probe."""
    probe = Probe(data, l2, settings.label_smoothing, cluster)
    others = other_heads(data, settings.seed) if l2 is None else {}
    chosen = choose(data, {"probe": probe, **others}, live)
    # More images want less regularisation than a sample does, and their validation split can choose it.
    strength = probe.l2 if len(chosen.rows) == len(data.all) else l2
    train, validation = data.examples(data.train), data.examples(data.validation)
    _, history = train_head(train, validation, data.classes, strength, settings.label_smoothing, cluster)
    if strength is not None:
        history.trials = probe.trials or history.trials
    probe.l2 = history.l2
    return Model(data, chosen, history)
