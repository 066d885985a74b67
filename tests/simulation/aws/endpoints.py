"""Models, configs and endpoints. An endpoint holds the model that it loaded, as a real one does."""

import io
from dataclasses import dataclass

from tests.simulation import programs
from tests.simulation.aws.session import arn, invalid, refusal

_SECONDS_TO_MOVE = 2


@dataclass
class Endpoint:
    status: str
    config: str
    server: programs.Server | None = None
    reason: str = ""
    pending: str = ""


class Endpoints:
    def __init__(self, world):
        self._world = world
        self.models, self.configs = {}, {}
        self.all: dict[str, Endpoint] = {}
        self._is_wrong: dict[str, bool] = {}
        """Whether each artifact that has been loaded answers wrongly in a real container."""
        self.misled: set[str] = set()
        """The endpoints that have loaded one that does."""

    def create_model(self, ModelName, PrimaryContainer, **request):
        if self._world.s3.read(PrimaryContainer["ModelDataUrl"]) is None:
            raise invalid(f"Could not access model data at {PrimaryContainer['ModelDataUrl']}.")
        _add(self.models, "model", ModelName, PrimaryContainer)

    def delete_model(self, ModelName):
        _find(self.models, "model", ModelName)
        del self.models[ModelName]

    def list_models(self, NameContains):
        return {"Models": [{"ModelName": name} for name in self.models if NameContains in name]}

    def create_endpoint_config(self, EndpointConfigName, ProductionVariants, **request):
        (variant,) = ProductionVariants
        _find(self.models, "model", variant["ModelName"])
        _add(self.configs, "endpoint configuration", EndpointConfigName, variant)

    def describe_endpoint_config(self, EndpointConfigName):
        return {"ProductionVariants": [_find(self.configs, "endpoint configuration", EndpointConfigName)]}

    def delete_endpoint_config(self, EndpointConfigName):
        _find(self.configs, "endpoint configuration", EndpointConfigName)
        del self.configs[EndpointConfigName]

    def list_endpoint_configs(self, NameContains):
        return {"EndpointConfigs": [{"EndpointConfigName": c} for c in self.configs if NameContains in c]}

    def create_endpoint(self, EndpointName, EndpointConfigName, **request):
        container = self._container(EndpointConfigName)
        _add(self.all, "endpoint", EndpointName, Endpoint("Creating", EndpointConfigName))
        self._later(lambda: self._move(EndpointName, EndpointConfigName, container))

    def update_endpoint(self, EndpointName, EndpointConfigName, **request):
        endpoint, container = self._at_rest(EndpointName, "InService"), self._container(EndpointConfigName)
        if endpoint.config == EndpointConfigName:
            raise invalid("Cannot update endpoint with the currently in use configuration.")
        _find(self.configs, "endpoint configuration", endpoint.config)
        for alarm in (
            request.get("DeploymentConfig", {}).get("AutoRollbackConfiguration", {}).get("Alarms", [])
        ):
            if alarm["AlarmName"] not in self._world.surroundings.alarms:
                raise invalid(f"The alarm {alarm['AlarmName']} of AutoRollbackConfiguration does not exist.")
        endpoint.status, endpoint.reason, endpoint.pending = "Updating", "", EndpointConfigName
        self._later(lambda: self._move(EndpointName, EndpointConfigName, container))

    def delete_endpoint(self, EndpointName):
        self._at_rest(EndpointName, "InService", "Failed").status = "Deleting"
        self._later(lambda: self.all.pop(EndpointName))

    def describe_endpoint(self, EndpointName):
        endpoint = _find(self.all, "endpoint", EndpointName)
        variants = [{"VariantName": "AllTraffic", "CurrentInstanceCount": 1}] if endpoint.server else []
        pending = {"PendingDeploymentSummary": {"EndpointConfigName": endpoint.pending}}
        return {
            "EndpointArn": arn("endpoint", EndpointName),
            "EndpointStatus": endpoint.status,
            "EndpointConfigName": endpoint.config,
            "ProductionVariants": variants,
            **({"FailureReason": endpoint.reason} if endpoint.reason else {}),
            **(pending if endpoint.status == "Updating" else {}),
        }

    def invoke_endpoint(self, EndpointName, Body, ContentType, Accept, InferenceId=None):
        endpoint = self.all.get(EndpointName)
        if not (endpoint and endpoint.server) or endpoint.status == "Deleting":
            raise refusal("ValidationError", f"Endpoint {EndpointName} not found.")
        return {"Body": io.BytesIO(endpoint.server.answer(Body, ContentType, Accept))}

    def _container(self, config):
        variant = _find(self.configs, "endpoint configuration", config)
        return _find(self.models, "model", variant["ModelName"])

    def _at_rest(self, name, *statuses):
        endpoint = _find(self.all, "endpoint", name)
        if endpoint.status not in statuses:
            raise invalid(f'Cannot update in-progress endpoint "{arn("endpoint", name)}".')
        return endpoint

    def _later(self, work):
        self._world.scheduler.spawn("aws", "endpoint", work, _SECONDS_TO_MOVE)

    def _move(self, name, config, container):
        """An update that fails ends in service too, on the old config."""
        endpoint, uri = self.all[name], container["ModelDataUrl"]
        artifact = self._world.s3.read(uri)
        if artifact is None or self._world.faults.breaks("fail a rollout"):
            endpoint.reason = "The primary container did not pass the ping health check."
        else:
            if uri not in self._is_wrong:
                self._is_wrong[uri] = self._world.faults.breaks("ship a model that answers wrongly")
            if self._is_wrong[uri]:
                self.misled.add(name)
            endpoint.config = config
            endpoint.server = programs.Server(artifact, container["Environment"], self._is_wrong[uri])
        endpoint.status = "InService" if endpoint.server else "Failed"
        self._world.note(f"is {endpoint.status} on {endpoint.config}. {endpoint.reason}")


def _add(things, kind, name, thing):
    if name in things:
        raise invalid(f'Cannot create already existing {kind} "{name}".')
    things[name] = thing


def _find(things, kind, name):
    if name not in things:
        raise invalid(f'Could not find {kind} "{name}".')
    return things[name]
