"""Watch: check a window of captured traffic for drift."""

from nestling.core.traffic.documents import TrafficJobSpec
from nestling.core.traffic.keys import CheckKeys
from training.context import running, say
from training.traffic.drift_check import check_drift


def main() -> None:
    with running("--id") as job:
        keys = CheckKeys(job.plan.project, job.options.id)
        check = check_drift(job, keys, job.bucket.read(keys.spec, TrafficJobSpec))
        job.bucket.write(keys.result, check)
        say(" ".join(check.reasons) or f"No drift in {check.images:,} images")
