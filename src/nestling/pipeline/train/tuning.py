"""The tuning job that takes the training job's place."""

from nestling.pipeline.train.training import Train


class Tune(Train):
    pass
