"""A run on moto as far as its dataset, with real data jobs, and made-up backbones.

Each backbone sees an image's colours, and how much its neighbouring pixels differ. So stripes show at the
sizes that resolve them, and at no smaller one.
"""

import io
import json
import pkgutil
import sys
from collections import Counter

import numpy as np
import onnx
from PIL import Image

from nestling.aws.plans import read_plan
from nestling.core.runs.run import STEPS
from nestling.core.storage import layout
from nestling.pipeline.train import control
from tests.pipeline.uploads import act
from training.backbones.prepared import Embedder

SIDE = 448
GRAPH = """
<ir_version: 7, opset_import: ["": 12]>
stripes (float[batch, 3, {size}, {size}] image)
=> (float[batch, 96] embedding, float[batch, 96] features, float[batch, 16, 6] patches) {{
    most = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(image)
    mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(image)
    detail = Sub(most, mean)
    both = Concat<axis = 1>(mean, detail)
    pooled = AveragePool<kernel_shape = [{cell}, {cell}], strides = [{cell}, {cell}]>(both)
    shape = Constant<value = int64[3] {{-1, 6, 16}}>()
    flat = Reshape(pooled, shape)
    patches = Transpose<perm = [0, 2, 1]>(flat)
    embedding = Flatten(pooled)
    features = Identity(embedding)
}}
"""


def cloth(seed, stripe=0):
    """A PNG file, with stripes this many pixels wide."""
    blots = np.random.default_rng(seed).integers(70, 180, (6, 6, 3), np.uint8)
    pixels = np.array(Image.fromarray(blots).resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    if stripe:
        pixels += np.uint8(40) * (np.arange(SIDE) // stripe % 2).astype(np.uint8)[:, None]
    else:
        pixels += 20
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


class Workshop:
    def __init__(self, services, monkeypatch, folder):
        self.services, self._monkeypatch = services, monkeypatch
        self.looked = Counter()
        """How many images have gone through a backbone of each size."""
        (folder / "hosts.json").write_text(json.dumps({"hosts": ["one"], "current_host": "one"}))
        monkeypatch.setenv("NESTLING_HOSTS", str(folder / "hosts.json"))
        seen, look = [], Embedder.extract
        monkeypatch.setattr(Embedder, "extract", lambda *given: seen.append(len(given[1])) or look(*given))
        self._seen = seen

    def plan(self, settings, stripe, count=48, labels=("plain", "striped")):
        """Every other cloth has stripes."""
        bucket, lines = self.services.bucket, ["image,label"]
        self.services.projects.change_settings("cloth", settings, replace=True)
        for number in range(count):
            key = f"photos/{stripe}/{number}.png"
            if not bucket.head(key):
                bucket.put(key, cloth(number, stripe * (number % 2)))
            lines.append(f"{bucket.uri(key)},{labels[number % len(labels)]}")
        key = "manifests/cloth/labels.csv"
        run = control.on_object(self.services, key, bucket.put(key, "\n".join(lines).encode()))
        assert act(run, "plan")["next"] == "Advance", self.services.runs.get(run.id).reasons
        return self.services.runs.get(run.id)

    def plan_of(self, run):
        return read_plan(self.services.bucket, run.id)

    def make_dataset(self, run, unprepared=()):
        """Follows the transitions as the state machine does."""
        for plan in self.plan_of(run).for_each_backbone():
            if plan.backbone_config in unprepared:
                continue
            graph = onnx.parser.parse_model(
                GRAPH.format(size=plan.backbone_config.size, cell=plan.backbone_config.size // 8)
            )
            self.services.bucket.put(layout.backbone_graph(plan.backbone_key), graph.SerializeToString())
            self.services.bucket.put(layout.backbone_marker(plan.backbone_key), b"")
        self._seen.clear()
        for step in STEPS[1 : STEPS.index("train")]:
            while (transition := act(run, step))["request"]:
                self._perform(transition["request"])
            assert transition["next"] == "Advance", self.services.runs.get(run.id).reasons
        self.looked = Counter(self._seen)
        return self.services.runs.get(run.id)

    def _perform(self, request):
        application = request["AppSpecification"]
        self._monkeypatch.setattr(sys, "argv", ["job", *application["ContainerArguments"]])
        pkgutil.resolve_name(f"{application['ContainerEntrypoint'][-1]}:main")()
        self.services.clients["sagemaker"].create_processing_job(**request)
