import pytest

from nestling.core.tasks import TASK_NAMES
from nestling.core.tasks.text import TASK_TEXTS, text_for_answer

ANSWER = {"label": "rust", "confidence": 0.9, "unknown": False, "probabilities": {"rust": 0.9, "spot": 0.6}}


def test_every_task_says_what_the_command_line_prints():
    keys = {TASK_TEXTS[task].answer_keys for task in TASK_NAMES}
    assert len(keys) == len(TASK_NAMES), "An answer's keys must tell its task."


@pytest.mark.parametrize(
    ("more", "printed"),
    [
        ({}, {"label": "rust", "confidence": "90.0%"}),
        ({"labels": ["rust", "spot"]}, {"tags": "rust 90.0%, spot 60.0%"}),
        ({"labels": []}, {"tags": "(no tag)"}),
    ],
)
def test_an_answer_is_printed_as_its_task_prints_it(more, printed):
    text = text_for_answer(ANSWER | more)
    assert dict(zip(text.answer_columns, text.answer_cells(ANSWER | more), strict=True)) == printed
