"""The function's handler. API Gateway has checked the caller's signature and policy before it runs."""

from functions.api import projects, runs, traffic
from functions.api.routing import ProxiedChalice

app = ProxiedChalice("nestling")
app.register_blueprint(projects.routes)
app.register_blueprint(runs.routes)
app.register_blueprint(traffic.routes)
