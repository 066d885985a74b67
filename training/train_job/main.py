"""The training job's entry point, for SageMaker's script mode."""

import os
import signal
import sys
from collections.abc import Sequence

from nestling.core.errors import NestlingError
from nestling.core.runs.diagnostics import Finding
from nestling.core.tasks.task import TASKS
from training.data.channels import Channels
from training.export.held_out import HeldOutAnswers
from training.host import StoppedError, TrainingHost, channel, has_channel, unquote_hyperparameters
from training.tracking.tracker import track
from training.train_job.inspection import train_detector
from training.train_job.outputs import recording
from training.train_job.user_script import run_script


def main(arguments: Sequence[str] | None = None) -> None:
    unquote_hyperparameters()
    try:
        _train(TrainingHost.from_environment(), sys.argv[1:] if arguments is None else arguments)
    except StoppedError:
        # Ending by the signal tells whoever sent it that the job was interrupted, and did not fail.
        signal.raise_signal(signal.SIGTERM)
    except NestlingError as error:
        raise SystemExit(str(error)) from error


def _train(host: TrainingHost, arguments: Sequence[str]) -> None:
    with (
        track(channel("plan"), chief=host.chief, checkpoints=host.checkpoints) as tracker,
        recording(host) as monitor,
    ):
        channels = Channels.from_environment()
        settings = channels.plan.settings.training
        monitor.limits, monitor.tracker = settings.diagnostics, tracker
        if settings.entry_point:
            run_script(host, channels, monitor, arguments)
        elif not TASKS[channels.dataset.task].has_heads:
            if host.chief:
                train_detector(host, channels, monitor)
            return
        else:
            if has_channel("pixels"):
                # TensorFlow turns it on only for the newest CPUs, though older ones gain too.
                os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
            # A user's script must have TensorFlow, and the GPUs, to itself.
            from training.cluster import Cluster
            from training.train_job.builtin import train

            with Cluster.joined() as cluster:
                train(host, cluster, channels, monitor, arguments)
        if host.chief and not len(HeldOutAnswers.read(host.model).rows):
            message = (
                "No held-out image has a label that a person confirmed, so the probabilities could not be "
                "calibrated. Add some confirmed labels, and run again."
            )
            monitor.note(Finding(rule="uncalibrated", message=message))
