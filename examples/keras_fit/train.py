"""A hidden layer on the frozen backbone, trained with `model.fit`.

nestling run IMAGES -p NAME --set training.source_dir=examples/keras_fit --set training.entry_point=train.py
"""

import argparse

import keras

from training.script import Job

parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, default=112)
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--batch_size", type=int, default=16)
parser.add_argument("--learning_rate", type=float, default=2e-3)
# Tuning trials also get --model_dir, which is not needed here.
options, _ = parser.parse_known_args()

job = Job(options.size)
keras.utils.set_random_seed(job.seed)
backbone = job.backbone()
model = keras.Sequential(
    [
        keras.Input(job.shape),
        backbone,
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(len(job.classes)),
    ]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
accuracy = keras.metrics.SparseCategoricalAccuracy(name="accuracy")
if job.task == "multi-label":
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    accuracy = keras.metrics.BinaryAccuracy(name="accuracy", threshold=0)
model.compile(optimizer=keras.optimizers.Adam(options.learning_rate), loss=loss, metrics=[accuracy])
model.fit(
    job.dataset("train", options.batch_size, augmentations=["flip", "crop"]),
    validation_data=job.dataset("validation", options.batch_size),
    epochs=options.epochs,
    callbacks=[job.callback(), keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)],
    shuffle=False,
    verbose=0,
)
job.save(model, embedding=backbone)
