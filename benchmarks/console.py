"""How long the API takes over what each page of the console asks for, in a large project.

python -m benchmarks.console

It fills a new local stack with 500 made-up runs, one of which has 100,000 test images in 100 classes.
"""

import statistics
import tempfile
import time

from nestling.client.pages import api_url
from nestling.console.api import Api
from tests.api.records import add_evaluated_run, add_run, answers
from tests.e2e.laptop import Laptop

CLASSES = [f"class {number}" for number in range(100)]


def measure(laptop: Laptop) -> None:
    services = laptop.services
    run = add_evaluated_run(services, "large", answers(CLASSES, each=1000), live_classes=CLASSES).id
    for number in range(1, 500):
        add_run(services, "large", number)
    api = Api(api_url(services, local=True), services.clients.session)
    first, second = CLASSES[:2]

    def images(**query: str) -> list[dict[str, str]]:
        return list(api.get("runs", run, "images", **query)["items"])

    wrong, right = images(set="mistakes")[0]["uri"], images(label=first, predicted=first)[0]["uri"]
    asks = {
        "the project's versions": lambda: api.get("projects", "large", "versions"),
        "the project's runs": lambda: api.get("projects", "large", "runs"),
        "a version's evidence": lambda: api.get("runs", run, "report"),
        "its mistakes": lambda: images(set="mistakes"),
        "a confusion's images": lambda: images(label=first, predicted=second),
        "a class's right answers": lambda: images(label=first, predicted=first),
        "one mistake": lambda: api.get("runs", run, "image", uri=wrong),
        "one right answer": lambda: api.get("runs", run, "image", uri=right),
        "every test image, which no page asks for": images,
    }
    for name, ask in asks.items():
        times = []
        for _ in range(3):
            started = time.perf_counter()
            ask()
            times.append(time.perf_counter() - started)
        print(f"| {name} | {statistics.median(times):.2f} s |")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        laptop = Laptop(home)
        try:
            measure(laptop)
        finally:
            laptop("down")


if __name__ == "__main__":
    main()
