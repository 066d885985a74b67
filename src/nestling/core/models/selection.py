"""Model selection: the backbone configurations and heads that a run compares, and those that it kept."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, Field, computed_field

from nestling.core.dataset.patches import balanced_sample
from nestling.core.dataset.rows import Row
from nestling.core.dataset.splits import UNLESS_NONE
from nestling.core.models.backbones import SIZE, STUDENT, BackboneConfig, Preference
from nestling.core.settings import Settings
from nestling.core.storage.documents import Document

SELECTION_FILE = "recipe.json"

HeadName = Literal["probe", "means", "blocks", "patches", "memory"]
# From the simplest: the linear probe, the LDA head, the multi-layer ridge head and the patch head.
HEADS: dict[HeadName, str] = {
    "probe": "a linear probe on the last block",
    "means": "a head on the classes' means",
    "blocks": "a linear head on four blocks",
    "patches": "a head on each patch",
    "memory": "a memory of good patches",  # It stands alone, in a model that learns good parts only.
}

Kept = Literal["heads", "network", "ensemble", "student"]
KINDS: dict[Kept, str] = {
    "heads": "the frozen backbone and its heads",
    "network": "the fine-tuned network",
    "ensemble": "the ensemble of both",
    "student": "the student",
}


def describe_heads(heads: list[HeadName]) -> str:
    *first, last = (HEADS[head] for head in heads)
    return f"a blend of {', '.join(first)} and {last}" if first else last


class HeadTrial(BaseModel):
    """Its scores are out of fold: each image was answered by heads that never saw its family."""

    heads: list[HeadName]
    loss: float
    accuracy: float
    balanced_accuracy: float
    mean_average_precision: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def name(self) -> str:
        return describe_heads(self.heads)


class BackboneTrial(HeadTrial):
    """A backbone configuration, with the heads that it was judged by."""

    backbone: str
    size: int
    rectangle: Annotated[tuple[int, int] | None, UNLESS_NONE] = None
    cost: float
    """Its arithmetic for an image, as a multiple of the default configuration's."""
    kept: bool

    @property
    def backbone_config(self) -> BackboneConfig:
        return BackboneConfig(backbone=self.backbone, size=self.size, rectangle=self.rectangle)


class BackboneSelection(Document):
    """`passes.json`: the backbone configurations that were compared."""

    prefer: Preference
    why: str
    tried: list[BackboneTrial]
    images: int
    """How many of the train and validation images the scores are from."""

    @property
    def kept(self) -> BackboneConfig:
        return next(each.backbone_config for each in self.tried if each.kept)


class NetworkTrial(HeadTrial):
    """The heads, the fine-tuned network, or their ensemble. Its scores are on the validation split."""

    kind: Kept

    @computed_field  # type: ignore[prop-decorator]
    @property
    def name(self) -> str:
        return KINDS[self.kind]


class NetworkSelection(BaseModel):
    """What came of fine-tuning the student's network, or why a run that wanted to did not."""

    kept: Kept = "heads"
    why: str
    config: BackboneConfig | None = None
    tried: list[NetworkTrial] = Field(default_factory=list)
    unlabelled: int = 0
    """How many unlabelled images a student learnt from."""


class ModelSelection(Document):
    """`recipe.json`: the heads that were compared, and the model that was kept."""

    backbone: str
    size: int
    heads: list[HeadName]
    why: str
    tried: list[HeadTrial]
    images: int
    """How many of the train and validation images the scores are from."""
    strengths: Annotated[dict[HeadName, float] | None, UNLESS_NONE] = None
    """The regularisation that was chosen for each head that has a choice."""
    passes: BackboneSelection | None = None
    """How the backbone and size were chosen, if `model.prefer` left them open or the images are large."""
    quantisation: Annotated[str | None, UNLESS_NONE] = None
    """Whether the graph was quantised, and why, if `model.prefer` asked for speed."""
    detector: Annotated[str | None, UNLESS_NONE] = None
    """What a classifier's detector of good parts promises, if it has one."""
    network: Annotated[NetworkSelection | None, UNLESS_NONE] = None
    """Where it was kept, the other fields describe its teacher, its partner or the model that it beat."""

    @property
    def kept(self) -> Kept:
        return self.network.kept if self.network else "heads"

    @property
    def has_own_network(self) -> bool:
        """Whether the model's embeddings are not those of the frozen backbone."""
        return self.kept in ("network", "student")

    @property
    def backbone_config(self) -> BackboneConfig:
        return self.passes.kept if self.passes else BackboneConfig(backbone=self.backbone, size=self.size)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        frozen = f"{self.backbone_config}, with {describe_heads(self.heads)}"
        network = self.network.config if self.network else None
        words = {
            "heads": f"The recipe is {frozen}. {self.why}",
            "network": f"The recipe is {network}, fine-tuned. The frozen model was {frozen}.",
            "ensemble": f"The recipe is an ensemble of {network}, fine-tuned, and {frozen}.",
            "student": f"The recipe is a student, {network}. Its teacher is {frozen}.",
        }[self.kept]
        more = [each.why for each in (self.passes, self.network) if each]
        return " ".join(filter(None, [words, *more, self.detector, self.quantisation]))


LARGER = "dinov2-base"
# A run that prefers speed tries it first, and goes on without it if its weights cannot be had.
LIGHTER = BackboneConfig(backbone=STUDENT)
# The sample's size does not follow the dataset's, or old images would join it and a retrain pay for them.
PER_CLASS, FEWEST, MOST = 15, 240, 750
_LIGHTER_SAMPLES, _SETTLED_PER_CLASS = 4, 40


def candidate_configs(settings: Settings, for_detector: bool = False) -> list[BackboneConfig]:
    """From the cheapest, or none if there is no choice. Only the layers know that a backbone was named."""
    model, usual = settings.model, settings.model.backbone_config
    if model.prefer in ("balanced", "size") or settings.training.entry_point:
        return []
    named = "backbone" in model.model_fields_set or model.weights
    if model.prefer == "speed":
        # The detector and the rates of fine-tuning are made for the usual backbones.
        lighter = [] if named or for_detector or settings.training.reads_pixels else [LIGHTER]
        return [*lighter, BackboneConfig(backbone=usual.backbone, size=SIZE // 2), usual]
    larger = [] if named else [BackboneConfig(backbone=LARGER)]
    return [usual, *larger, BackboneConfig(backbone=usual.backbone, size=SIZE * 2)]


def sample_size(rows: Collection[Row]) -> int:
    classes = {label for row in rows for label in row.labels}
    return min(max(PER_CLASS * len(classes), FEWEST), MOST, len(rows))


def selection_sample(rows: Collection[Row]) -> set[str]:
    """The URIs that the configurations are compared on. `rows` are those of train and validation."""
    return balanced_sample(rows, sample_size(rows))


def extra_images(config: BackboneConfig, rows: Collection[Row], sample: Collection[str]) -> set[str]:
    """The URIs beyond `sample` that a configuration's heads learn from, and are not scored on.

    The lighter backbone needs more images than DINOv2 does, and they cost next to nothing. It gets none where
    classes have so few in the sample that the yardstick is far from what it would become.
    """
    classes = {label for row in rows for label in row.labels}
    if config != LIGHTER or len(sample) < _SETTLED_PER_CLASS * len(classes):
        return set()
    return balanced_sample(rows, _LIGHTER_SAMPLES * len(sample)).difference(sample)


def describe_selection_cost(
    settings: Settings, configs: Collection[BackboneConfig], first: BackboneConfig, rows: Collection[Row]
) -> str:
    """`first` is the configuration that embeds every image before the split."""
    others, sample = [config for config in configs if config != first], sample_size(rows)
    if settings.model.prefer == "balanced":
        usual, *_, largest = configs
        return (
            f"The images are large. If a sample of them scores poorly with {usual}, other inputs are tried, "
            f"up to {largest}, which takes {largest.gflop / usual.gflop:.0f} times as long for each image."
        )
    # For speed, the costliest is the yardstick, and those between are tried only if the first falls short.
    surely = others[-1:] if settings.model.prefer == "speed" else others
    least = len(rows) * first.gflop + sample * sum(config.gflop for config in surely)
    most = least + (len(rows) - sample) * max(config.gflop for config in others)
    balanced = len(rows) * settings.model.backbone_config.gflop
    more = f", or up to {most / balanced:.1f} times if another one wins" if sample < len(rows) else ""
    return (
        f"As model.prefer is {settings.model.prefer}, the {len(rows):,} images go through {first}, and up to "
        f"{sample:,} of them through {' and '.join(map(str, others))} too. That takes about "
        f"{least / balanced:.1f} times as long as in a balanced run{more}. Cached images cost nothing."
    )
