"""The training job's entry point, for SageMaker's script mode."""

import argparse
import math
import os
from collections.abc import Sequence
from pathlib import Path

from nestling.core.errors import InputError, NestlingError
from training.fit.artifact import write_model
from training.fit.channels import Channels
from training.fit.metrics import final_line
from training.fit.search import train_head


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--l2", type=float, help="the regularisation; unset, it is chosen on validation")
    parser.add_argument("--model_dir", help="ignored: SageMaker adds it to tuning trials")
    options = parser.parse_args(arguments)
    try:
        _train(options.l2)
    except NestlingError as error:
        _leave_reason(str(error))
        raise SystemExit(str(error)) from error
    except Exception as error:
        _leave_reason(f"{type(error).__name__}: {error}")
        raise


def _train(l2: float | None) -> None:
    if l2 is not None and not 0 <= l2 < math.inf:
        raise InputError(f"The hyperparameter l2 must be 0 or more, not {l2}.")
    channels = Channels.read(
        plan=_folder("SM_CHANNEL_PLAN"),
        dataset=_folder("SM_CHANNEL_DATASET"),
        backbone=_folder("SM_CHANNEL_BACKBONE"),
    )
    head, history = train_head(channels.train, channels.validation, len(channels.dataset.classes), l2)
    write_model(_folder("SM_MODEL_DIR"), channels, head, history)
    output = _folder("SM_OUTPUT_DATA_DIR")
    output.mkdir(parents=True, exist_ok=True)
    (output / "history.json").write_text(history.model_dump_json(indent=2))
    print(final_line(history), flush=True)


def _leave_reason(reason: str) -> None:
    """SageMaker reports this file as the job's FailureReason."""
    output = _folder("SM_OUTPUT_DIR")
    output.mkdir(parents=True, exist_ok=True)
    (output / "failure").write_text(reason, encoding="utf-8")


def _folder(variable: str) -> Path:
    return Path(os.environ[variable])


if __name__ == "__main__":
    main()
