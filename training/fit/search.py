"""Chooses the head's regularisation on the validation split, and trains the head that is kept."""

from threadpoolctl import threadpool_limits

from training.fit.cluster import Cluster
from training.fit.examples import Examples
from training.fit.head import Head, HeadTrainer
from training.fit.metrics import Epoch, History, Scores, Trial
from training.fit.strengths import REGULARISATIONS as REGULARISATIONS
from training.fit.strengths import best_of, try_regularisations

# The curves are drawn from this many rows of a split. Those lie in the order of their hashes, so at random.
CURVE_ROWS = 20_000


# Between TensorFlow's steps, idle BLAS threads would spin on the cores that it needs.
@threadpool_limits.wrap(limits=1, user_api="blas")
def train_head(
    train: Examples,
    validation: Examples,
    classes: int,
    l2: float | None,
    smoothing: float = 0,
    cluster: Cluster | None = None,
) -> tuple[Head, History]:
    """With `l2`, nothing else is tried."""
    trainer = HeadTrainer(train, classes, smoothing, cluster)
    trials = []
    if l2 is None:
        trials = try_regularisations(
            lambda l2: validation.task.score(trainer.fit(l2).logits(validation.embeddings), validation.labels)
        )
        l2 = best_of(trials).l2

    epochs: list[Epoch] = []

    def glance(head: Head, split: Examples) -> Scores:
        return split.task.score(head.logits(split.embeddings[:CURVE_ROWS]), split.labels[:CURVE_ROWS])

    def record(head: Head) -> None:
        epochs.append(
            Epoch(epoch=len(epochs) + 1, train=glance(head, train), validation=glance(head, validation))
        )

    # From the start again, so that naming this l2 later gives this very head.
    trainer.reset()
    head = trainer.fit(l2, record)
    logits = head.logits(validation.embeddings)
    trials = trials or [Trial(l2=l2, validation=validation.task.score(logits, validation.labels))]
    temperature, scores = validation.task.calibrate(logits, validation.labels)
    return head, History(l2=l2, temperature=temperature, validation=scores, epochs=epochs, trials=trials)
