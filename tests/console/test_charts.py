"""A page asks for its charts all at once, and the console draws them on several threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

from nestling.reports import charts


def test_charts_that_are_drawn_at_once_are_those_that_are_drawn_in_turn(monkeypatch):
    monkeypatch.setattr(charts, "_drawn", str)  # The specification tells them apart, and is quicker.
    scores = {"loss": 0.5, "accuracy": 0.8}
    version = {"version": 1, "accuracy": 0.8, "interval": [0.7, 0.9], "live": True}
    draws = [
        lambda: charts.learning_curves([{"epoch": 1, "train": scores, "validation": scores}]),
        lambda: charts.scores_by_version([version], 300),
    ]
    in_turn, interval = [draw() for draw in draws], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda draw: draw(), draws * 6)) == in_turn * 6
    finally:
        sys.setswitchinterval(interval)
