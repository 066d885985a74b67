"""The `training` section."""

import re
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from nestling.core.runs.hyperparameters import encode
from nestling.core.settings.sections import JobSettings, Section

Action = Literal["off", "warn", "stop"]
Augmentation = Literal["flip", "turn", "crop", "colour"]
# A tuning job sets these as hyperparameters, which win over the settings of the same names.
TUNABLE = ("label_smoothing", "learning_rate", "dropout", "batch_size", "epochs", "unfreeze_blocks")
# SageMaker takes 100, and nestling needs a few of them.
MAX_HYPERPARAMETERS = 90
MAX_HYPERPARAMETER_LENGTH = 2500

_NO_PIPE = 'Pipe mode is not supported. Set training.input_mode to "FastFile", which also streams from S3'
_NO_MPI = (
    "MPI, Horovod and parameter servers are not supported. Set training.instances above 1, which trains "
    "with tf.distribute's MultiWorkerMirroredStrategy"
)
_OTHER_LAUNCHERS = re.compile("mpi|horovod|parameter.?server|dataparallel", re.IGNORECASE)


def _refusal(message: str) -> PydanticCustomError:
    """Unlike a ValueError, it is raised as soon as the value is given, whatever layers lie beneath."""
    return PydanticCustomError("unsupported", "{message}", {"message": message})


class DiagnosticsSettings(Section):
    nan: Action = Field("stop", description="What to do when a loss is not finite.")
    loss_not_decreasing: Action = Field("warn", description="What to do when the training loss stalls.")
    overfitting: Action = Field("warn", description="What to do when only the training loss improves.")
    vanishing_gradients: Action = Field("warn", description="What to do when a block gets no gradient.")
    exploding_gradients: Action = Field("warn", description="What to do when the gradient is huge.")
    window: int = Field(3, ge=1, description="Epochs that a stall, or overfitting, must last.")
    min_gradient: float = Field(1e-7, gt=0, description="A block's gradient norm under this has vanished.")
    max_gradient: float = Field(1e4, gt=0, description="A gradient norm over this has exploded.")
    histograms: bool = Field(True, description="Write weight and gradient histograms for TensorBoard.")
    profile_start: int = Field(5, ge=1, description="The first step that is profiled.")
    profile_steps: int = Field(0, ge=0, le=100, description="How many steps are profiled.")


class DebuggerSettings(Section):
    rules: dict[str, dict[str, str]] = Field(
        default_factory=dict, description="Debugger rules by name, each with its parameters."
    )
    profiler_rules: dict[str, dict[str, str]] = Field(
        default_factory=dict, description="Debugger profiler rules by name, each with its parameters."
    )
    image: str = Field("", description="The URI of your region's sagemaker-debugger-rules image.")
    profiler_interval_ms: Literal[0, 100, 200, 500, 1000, 5000, 60000] = Field(
        0, description="Above 0, Debugger's system monitoring samples this often."
    )

    @model_validator(mode="after")
    def _rules_can_run(self) -> Self:
        if (self.rules or self.profiler_rules) and not self.image:
            raise ValueError("rules need image, the URI of your region's sagemaker-debugger-rules image")
        if self.profiler_rules and not self.profiler_interval_ms:
            raise ValueError("profiler_rules need profiler_interval_ms")
        return self


class TrainingSettings(JobSettings):
    mode: Literal["head", "finetune"] = Field(
        "head", description="Train a head on the frozen backbone, or go on to fine-tune its last blocks."
    )
    seed: int = Field(0, ge=0, le=2**31 - 1, description="Seeds training; it never moves an image's split.")
    label_smoothing: float = Field(0, ge=0, lt=1, description="How much the head's targets are softened.")

    unfreeze_blocks: int = Field(
        4, ge=1, le=100, description="Blocks to fine-tune. The backbone's depth or more thaws all of it."
    )
    epochs: int = Field(4, ge=1, le=10_000, description="The most passes that fine-tuning makes.")
    patience: int = Field(3, ge=1, description="Fine-tuning ends after this many epochs with no gain.")
    batch_size: int = Field(16, ge=1, le=65_536, description="Images in a step, over all hosts and GPUs.")
    learning_rate: float = Field(5e-5, gt=0, description="The peak of fine-tuning's schedule.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The share of the embedding dropped in fine-tuning.")
    augment: list[Augmentation] = Field(
        ["flip", "crop", "colour"], description="Any of flip, turn, crop and colour, drawn for each image."
    )

    entry_point: str = Field("", description="Your own script, as a path inside source_dir.")
    source_dir: str = Field("", description="The S3 URI of a .tar.gz or, from the CLI, a folder.")
    hyperparameters: dict[str, bool | int | float | str] = Field(
        default_factory=dict, description="Passed to the script as --name value."
    )

    instances: int = Field(1, ge=1, le=100, description="Hosts that train together.")
    distribution: Literal["multi_worker_mirrored"] = Field(
        "multi_worker_mirrored", description="How several hosts train together."
    )
    input_mode: Literal["File", "FastFile"] = Field(
        "File", description="Copy the images to each host first, or read them from S3 as they are needed."
    )
    spot: bool = Field(False, description="Use managed spot instances, and resume when interrupted.")
    spot_wait_minutes: int = Field(240, ge=0, le=7200, description="Time allowed for waiting for spot.")
    keep_alive_minutes: int = Field(
        0, ge=0, le=60, description="Keep the hosts in a warm pool, which is billed, for the next run."
    )
    checkpoint_seconds: int = Field(300, ge=0, description="Time between checkpoints within an epoch.")

    diagnostics: DiagnosticsSettings = DiagnosticsSettings()
    debugger: DebuggerSettings = DebuggerSettings()

    @property
    def reads_pixels(self) -> bool:
        return self.mode == "finetune" or bool(self.entry_point)

    @field_validator("input_mode", mode="before")
    @classmethod
    def _no_pipe(cls, value: Any) -> Any:
        if str(value).lower() == "pipe":
            raise _refusal(_NO_PIPE)
        return value

    @field_validator("distribution", mode="before")
    @classmethod
    def _no_mpi(cls, value: Any) -> Any:
        if _OTHER_LAUNCHERS.search(str(value)):
            raise _refusal(_NO_MPI)
        return value

    @field_validator("entry_point")
    @classmethod
    def _inside_the_source(cls, value: str) -> str:
        path = PurePosixPath(value)
        if value and (path.is_absolute() or ".." in path.parts or path.suffix not in (".py", ".sh")):
            raise _refusal("Name a .py or .sh file by its path inside training.source_dir")
        return str(path) if value else ""

    @field_validator("hyperparameters")
    @classmethod
    def _fit_sagemaker(cls, values: dict[str, Any]) -> dict[str, Any]:
        if len(values) > MAX_HYPERPARAMETERS:
            raise _refusal(f"there are {len(values)}, and the limit is {MAX_HYPERPARAMETERS}")
        for name, value in values.items():
            if name.startswith("sagemaker_"):
                raise _refusal(_NO_MPI if _OTHER_LAUNCHERS.search(name) else f"{name} is SageMaker's own")
            if not re.fullmatch(r"[A-Za-z][\w-]{0,255}", name, re.ASCII):
                raise _refusal(f"the name {name!r} must be a letter, then letters, digits, _ and -")
            if isinstance(value, str) and "\0" in value:
                raise _refusal(f"{name} holds a null character, which no command line can carry")
            if len(encode(value)) > MAX_HYPERPARAMETER_LENGTH:
                raise _refusal(f"{name} is longer than {MAX_HYPERPARAMETER_LENGTH:,} characters")
        return values

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.entry_point and not self.source_dir:
            raise ValueError("entry_point needs source_dir, the folder that holds it")
        if self.spot and self.keep_alive_minutes:
            raise ValueError(
                "SageMaker keeps no spot instance in a warm pool. Unset spot or keep_alive_minutes"
            )
        if not self.entry_point and (others := sorted(self.hyperparameters.keys() - {"l2"})):
            raise ValueError(
                f"without an entry_point the only hyperparameter is l2, not {others[0]}. "
                "Fine-tuning has settings of its own, such as training.epochs"
            )
        return self
