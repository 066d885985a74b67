"""A SageMaker MLflow ARN, through AWS's own plugin, to a server on loopback."""

import threading

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from nestling.aws.clients import Clients
from nestling.core.settings import Settings
from training.tracking.server import connect, mlflow


@pytest.fixture
def heard(monkeypatch):
    """The headers of each request that the server gets."""
    headers = []

    @Request.application
    def answer(request):
        headers.append(dict(request.headers))
        return Response(
            '{"experiment": {"experiment_id": "7", "name": "birds"}}', mimetype="application/json"
        )

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield headers
    mlflow.set_tracking_uri(None)
    server.shutdown()


@pytest.mark.parametrize(
    ("kind", "service", "header"),
    [
        ("mlflow-tracking-server", "sagemaker-mlflow", "X-Mlflow-Sm-Tracking-Server-Arn"),
        ("mlflow-app", "sagemaker", "X-Sm-Mlflow-App-Arn"),
    ],
)
def test_requests_are_signed_for_the_server_and_name_it(heard, kind, service, header):
    arn = f"arn:aws:sagemaker:eu-west-1:123456789012:{kind}/team"
    assert connect(Clients(), arn, Settings().tracking).get_experiment_by_name("birds").experiment_id == "7"
    assert heard[-1][header] == arn
    assert f"/eu-west-1/{service}/aws4_request" in heard[-1]["Authorization"]
