"""The console in Chromium, over a stack on moto. Its calls are signed, and go through a stand-in gateway."""

import re
import threading

import boto3
import pytest
from playwright.sync_api import expect
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from functions.api.app import app
from nestling.console.api import Api
from nestling.console.drafts import Drafts
from nestling.console.server import listen
from tests.browser import chromium
from tests.pipeline.conftest import CONTEXT, sample, services  # noqa: F401
from tests.upgrade.frozen import FORMAT_2

# It only keeps a broken test from hanging.
PATIENCE_MS = 60_000


class Gateway:
    """API Gateway's part: it tells who signed a request by the access key, and calls the function."""

    def __init__(self):
        self.calls, self.refusal = [], None
        self._one_at_a_time = threading.Lock()

    def expire(self):
        self.refusal = 403, "The security token included in the request is expired"

    @Request.application
    def __call__(self, request):
        self.calls.append(request.path)
        if self.refusal:
            return Response(f'{{"message": "{self.refusal[1]}"}}', self.refusal[0])
        event, key = sample("api"), re.search(r"Credential=(\w+)/", request.headers["Authorization"])[1]
        event["requestContext"] |= {"httpMethod": request.method, "identity": {"userArn": arn_of(key)}}
        event["pathParameters"] = {"proxy": request.path.removeprefix("/")}
        event["multiValueQueryStringParameters"] = request.args.to_dict(flat=False) or None
        event["body"] = request.get_data(as_text=True) or None
        with self._one_at_a_time:
            answer = app(event, CONTEXT)
        return Response(answer["body"], answer["statusCode"])


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def arn_of(name):
    return f"arn:aws:iam::123456789012:user/{name}"


@pytest.fixture
def gateway(services):  # noqa: F811
    server = make_server("127.0.0.1", 0, gateway := Gateway(), threaded=True, request_handler=_Quiet)
    gateway.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield gateway
    server.shutdown()
    server.server_close()


@pytest.fixture
def old(services, monkeypatch):  # noqa: F811
    """The last release's projects `old` and `tags`, which have real models, with their endpoints up."""
    opened = FORMAT_2.open(monkeypatch)
    FORMAT_2.serve(opened.clients["sagemaker"])
    return opened


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


class Reviewer:
    """A person with their own credentials, machine, console and browser."""

    def __init__(self, name, gateway, clients, browser, home):
        self.session = boto3.Session(name, "secret", region_name="us-east-1")
        self._console = (
            Api(gateway.url, self.session),
            clients,
            Drafts.at(home, "moto"),
            "moto",
        )
        self.page, self.faults = browser.new_page(), []
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.clock.install()
        self.page.on("pageerror", self.faults.append)
        self.page.on(
            "console", lambda said: "Content Security" in said.text and self.faults.append(said.text)
        )
        self.start()

    def start(self):
        self._server = listen(*self._console, port=0)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def stop(self):
        if self._thread.is_alive():
            self._server.stop()
            self._thread.join()

    def open(self, address):
        self.page.goto(self._server.url + address)
        return self.page

    def wait(self, seconds=31):
        """Lets this long pass for the page. By default it is enough for an idle one to look again."""
        self.page.clock.fast_forward(seconds * 1000)


@pytest.fixture
def reviewers(services, gateway, browser, tmp_path):  # noqa: F811
    made = []

    def reviewer(name):
        made.append(Reviewer(name, gateway, services.clients, browser, tmp_path / name))
        return made[-1]

    yield reviewer
    for each in made:
        each.page.close()
        each.stop()
    assert not [fault for each in made for fault in each.faults]


@pytest.fixture
def ann(reviewers):
    return reviewers("ann")


def section(page, title):
    """A card, scrolled into view so that its parts load."""
    found = page.locator("section", has=page.get_by_role("heading", name=title)).last
    found.scroll_into_view_if_needed()
    return found
