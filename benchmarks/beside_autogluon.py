"""nestling's preferences beside AutoGluon's image classifier: accuracy on unseen families against time.

python -m benchmarks.beside_autogluon WORK SOURCE... [--autogluon PYTHON] [--minutes 10] [--chart FILE]

SOURCE is what `nestling run` takes. Write SOURCE:COLUMN where a column says which object each photo shows.
A fifth of each class's families is kept from both tools, and a photo with no group is its own family. Times
leave out the download of weights. Run it on an idle machine. WORK keeps each result, so a benchmark that was
interrupted goes on. AutoGluon needs an environment of its own, of 5.6 GB, whose interpreter is PYTHON:

    uv venv WORK/autogluon && uv pip install --python WORK/autogluon autogluon.multimodal==1.6.3 setuptools
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.stack import prepared_stack, profile, timed
from nestling.core.dataset.examples import Example
from nestling.core.gate.statistics import Estimate
from nestling.core.labels.folders import open_path
from nestling.core.settings.schema import LabelSettings
from nestling.core.tasks.single_label.metrics import score
from nestling.serving.classifier import Classifier
from nestling.serving.images import pixels_of

AUTOGLUON = "AutoGluon"
PREFERENCES = ("speed", "balanced", "size")
MARKERS = dict(zip((*PREFERENCES, AUTOGLUON), "^osD", strict=True))
Result = dict[str, Any]
# From a set's name, its known table and its unseen examples, to the seconds of training and the answers.
Tool = Callable[[str, Path, Sequence[Example]], tuple[float, list[str]]]


def hold_out(source: Path, group: str) -> tuple[list[Example], list[Example]]:
    """The known examples, and the unseen ones."""
    with open_path(source, LabelSettings(group=group or "none")) as reading:
        examples = sorted(reading.examples, key=lambda example: example.uri)
    labels, families = [each.label for each in examples], [each.group or each.uri for each in examples]
    known, unseen = next(
        StratifiedGroupKFold(5, shuffle=True, random_state=0).split(labels, labels, families)
    )
    return [examples[at] for at in known], [examples[at] for at in unseen]


def write_table(examples: Sequence[Example], path: Path) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(each.uri, each.label, each.group or "") for each in examples]
        csv.writer(file).writerows([("image", "label", "group"), *rows])
    return path


@contextmanager
def nestling(prefer: str) -> Iterator[Tool]:
    """A first run, whatever the gate says of it. The stack is new, since its projects share embeddings."""

    def train(name: str, known: Path, unseen: Sequence[Example]) -> tuple[float, list[str]]:
        settings = [f"model.prefer={prefer}", f"labels.group={'group' if unseen[0].group else 'none'}"]
        options = [word for setting in settings for word in ("--set", setting)]
        seconds, run = timed(laptop, "run", known, "--project", name, *options, status=None)
        assert run["model"], run["reasons"]
        print(*run["reasons"], profile(run, seconds), sep="\n", file=sys.stderr)
        model = Classifier.load(laptop.services.bucket.unpack(run["model"], known.with_name("model")))
        answers = model.predict(
            pixels_of(Path(each.uri).read_bytes(), model.card.preprocessing) for each in unseen
        )
        return seconds, [model.card.classes[at] for at in answers.probabilities.argmax(axis=1)]

    warm_up = ("--set", f"model.prefer={prefer}", "--set", "training.epochs=1")
    with tempfile.TemporaryDirectory() as scratch, prepared_stack(Path(scratch), None, *warm_up) as laptop:
        yield train


@contextmanager
def autogluon(python: Path, minutes: float) -> Iterator[Tool]:
    def train(_: str, known: Path, unseen: Sequence[Example]) -> tuple[float, list[str]]:
        script, output = Path(__file__).with_name("autogluon_fit.py"), known.with_name("answers.json")
        asked = write_table(unseen, known.with_name("unseen.csv"))
        subprocess.run([python, script, known, asked, str(minutes * 60), output], check=True)
        seconds, answers = json.loads(output.read_bytes())
        return seconds, answers

    yield train


def measure(train: Tool, name: str, known: list[Example], unseen: list[Example]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        seconds, answers = train(name, write_table(known, Path(folder, "known.csv")), unseen)
    pairs = [(each.label, answer) for each, answer in zip(unseen, answers, strict=True)]
    scores = score(pairs, [each.group or each.uri for each in unseen])
    return {
        "set": name,
        "seconds": seconds,
        "known": len(known),
        "unseen": len(unseen),
        "accuracy": scores.accuracy.model_dump(),
        "balanced_accuracy": scores.balanced_accuracy.model_dump(),
    }


def draw(results: Sequence[Result], path: Path) -> None:
    """A panel for each set. A bar is the accuracy's 95% interval, which counts families."""
    names = list(dict.fromkeys(each["set"] for each in results))
    figure = Figure(figsize=(max(3.2 * len(names), 6.4), 3.8), dpi=150, layout="constrained")
    panels = dict(
        zip(names, figure.subplots(1, len(names), sharex=True, sharey=True, squeeze=False)[0], strict=True)
    )
    legend = {}
    for result in results:
        tool, axes = result["tool"], panels[result["set"]]
        low, value, high = (100 * result["accuracy"][key] for key in ("low", "value", "high"))
        legend[tool if tool == AUTOGLUON else f"nestling, {tool}"] = axes.errorbar(
            result["seconds"] / 60,
            value,
            np.array([[value - low], [high - value]]),
            fmt=MARKERS[tool],
            color=f"C{list(MARKERS).index(tool)}",
            capsize=3,
        )
        axes.set(title=f"{result['set']}, {result['unseen']:,} unseen photos", xlabel="minutes to train")
        axes.grid(visible=True, alpha=0.3)
    panels[names[0]].set(ylabel="accuracy on unseen families (%)")
    panels[names[0]].set_xlim(left=0)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("sources", nargs="+")
    parser.add_argument(
        "--autogluon", type=Path, help="its interpreter; without it, only nestling is measured"
    )
    parser.add_argument("--minutes", type=float, default=10, help="AutoGluon's time limit")
    parser.add_argument("--prefer", nargs="*", choices=PREFERENCES, default=PREFERENCES)
    parser.add_argument("--chart", type=Path, help="by default, chart.png in WORK")
    options, sets = parser.parse_args(), {}
    options.work.mkdir(parents=True, exist_ok=True)
    for given, _, group in (source.partition(":") for source in options.sources):
        source = Path(given).resolve()
        sets[(source if source.is_dir() else source.parent).name] = hold_out(source, group)
    files = {(name, tool): options.work / f"{name}-{tool}.json" for name in sets for tool in MARKERS}
    tools = {prefer: nestling(prefer) for prefer in options.prefer}
    if options.autogluon:
        tools[AUTOGLUON] = autogluon(options.autogluon, options.minutes)
    for tool, setup in tools.items():
        if names := [name for name in sets if not files[name, tool].exists()]:
            with setup as train:
                for name in names:
                    result = measure(train, name, *sets[name]) | {"tool": tool}
                    files[name, tool].write_text(json.dumps(result))
    results = [json.loads(file.read_bytes()) for file in files.values() if file.exists()]
    print("| set | tool | time | accuracy | balanced accuracy |\n|---|---|---|---|---|")
    for result in results:
        figures = " | ".join(str(Estimate(**result[key])) for key in ("accuracy", "balanced_accuracy"))
        print(f"| {result['set']} | {result['tool']} | {result['seconds']:.0f} s | {figures} |")
    draw(results, options.chart or options.work / "chart.png")


if __name__ == "__main__":
    main()
