"""Where the training job of a user's script reads and writes: the one folder that its role can find.

IAM cannot tell one job of a role from another. So the role may open any sandbox whose name it knows, and may
list none, and a sandbox's name comes from its upload's version id, which no other job is told.
"""

import re

from nestling.core.storage.archives import digest
from nestling.core.storage.layout import RunKeys

_OUTPUTS = re.compile(r"checkpoints/([a-z0-9-]+)/sandbox-[0-9a-f]+/output/")


class SandboxKeys:
    def __init__(self, run: str, version_id: str) -> None:
        # It lies among the run's checkpoints, so that it expires and is pruned with them.
        prefix = f"{RunKeys(run).checkpoints}sandbox-{digest('sandbox', run, version_id)}/"
        self.inputs = f"{prefix}input/"
        self.outputs = f"{prefix}output/"
        self.checkpoints = f"{prefix}checkpoints/"


def kept_copy(place: str) -> str:
    """Where the run keeps an output of its sandbox. Any other key or URI is returned as it is."""
    return _OUTPUTS.sub(lambda match: RunKeys(match[1]).prefix, place, count=1)
