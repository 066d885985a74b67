"""AutoGluon's side of benchmarks.beside_autogluon. It runs in AutoGluon's environment, which lacks nestling.

Arguments: the table of known photos, that of unseen ones, the time limit in seconds, and the file to write.
"""

import json
import sys
import tempfile
import time
from pathlib import Path


def main(known: str, unseen: str, limit: str, output: str) -> None:
    began = time.perf_counter()
    import pandas as pd
    import timm
    from autogluon.multimodal import MultiModalPredictor

    # The network that the preset fine-tunes. Its download is not counted.
    fetching = time.perf_counter()
    timm.create_model("mobilenetv3_large_100", pretrained=True)
    began += time.perf_counter() - fetching
    with tempfile.TemporaryDirectory() as folder:
        predictor = MultiModalPredictor(label="label", presets="medium_quality", path=f"{folder}/model")
        predictor.fit(pd.read_csv(known, dtype=str)[["image", "label"]], time_limit=int(float(limit)), seed=0)
        seconds = time.perf_counter() - began
        answers = predictor.predict(pd.read_csv(unseen, dtype=str)[["image"]])
    Path(output).write_text(json.dumps([seconds, list(map(str, answers))]))


if __name__ == "__main__":
    main(*sys.argv[1:])
