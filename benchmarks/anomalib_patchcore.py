"""anomalib's PatchCore, for `benchmarks.anomaly`. It runs in an environment of its own, which has anomalib.

python benchmarks/anomalib_patchcore.py SPLIT RESULT

SPLIT is a JSON file with the paths of the `known` and the `tested` images. The backbone, its layers and the
input are anomalib's defaults. Its coreset of a tenth of all patches takes hours on a CPU for a few hundred
images, so the coreset is drawn from a random sample of at most 49,152 patches.
"""

import json
import sys
import time
from pathlib import Path

import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from torchvision.transforms import v2

PATCHES, CORESET = 49_152, 0.1
PREPARE = v2.Compose(
    [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Resize((256, 256), antialias=True),
        v2.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]),
    ]
)


def read(path: str) -> torch.Tensor:
    return PREPARE(Image.open(path).convert("RGB"))[None]


@torch.inference_mode()
def main() -> None:
    split = json.loads(Path(sys.argv[1]).read_text())
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, started = PatchcoreModel(["layer2", "layer3"]), time.process_time()
    for path in split["known"]:
        patches = model(read(path))
        model.embedding_store[-1] = patches[torch.randperm(len(patches))[: PATCHES // len(split["known"])]]
    model.subsample_embedding(CORESET)
    model.eval()
    trained = time.process_time()
    scores = [float(model(read(path)).pred_score) for path in split["tested"]]
    answer = (time.process_time() - trained) / len(scores)
    result = {"backbone": model.backbone, "train": trained - started, "answer": answer, "scores": scores}
    Path(sys.argv[2]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
