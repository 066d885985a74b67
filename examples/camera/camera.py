"""Classifies a camera's frames on a device, with LiteRT. It needs no nestling.

nestling export 3 -p parts -o model --format tflite
pip install ai-edge-litert opencv-python-headless pillow
python camera.py model/portable.tflite --keep frames
nestling watch frames -p parts --version 3
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import ModelT
from PIL import Image

parser = argparse.ArgumentParser(description="Print the model's answer for each frame, as a line of JSON.")
parser.add_argument("model", type=Path, help="portable.tflite")
parser.add_argument("--camera", default="0", help="a camera's number, a video file or a stream's address")
parser.add_argument("--keep", type=Path, help="a folder for a sample of the frames, for `nestling watch`")
parser.add_argument("--every", type=int, default=100, help="keep one frame in this many")
options = parser.parse_args()

file = options.model.read_bytes()
model = ModelT.InitFromPackedBuf(file)
metadata = {each.name.decode(): bytes(model.buffers[each.buffer].data) for each in model.metadata}
names, size = json.loads(metadata["label_names"]), (int(metadata["width"]), int(metadata["height"]))
classify = Interpreter(model_content=file).get_signature_runner()

camera = cv2.VideoCapture(int(options.camera) if options.camera.isdigit() else options.camera)
if not camera.isOpened():
    raise SystemExit(f"Camera {options.camera} cannot be opened.")
for number in itertools.count():
    is_read, frame = camera.read()
    if not is_read:
        break
    photo = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    # The model learnt from Pillow's resizing. OpenCV's does not antialias, which changes some answers.
    outputs = classify(image=np.asarray(photo.resize(size, Image.Resampling.BICUBIC))[None])
    answer = {name: value[0].tolist() for name, value in outputs.items()}
    answer["label"] = names[answer["label"]]
    if "labels" in answer:  # A model of tags marks each tag that it gives.
        answer["labels"] = [names[at] for at in np.flatnonzero(answer["labels"])]
    print(json.dumps(answer), flush=True)
    # Frames are kept whatever their answers, since a drift check needs a fair sample.
    if options.keep and number % options.every == 0:
        options.keep.mkdir(parents=True, exist_ok=True)
        photo.save(options.keep / f"{time.strftime('%Y%m%d-%H%M%S')}-{number}.png")
