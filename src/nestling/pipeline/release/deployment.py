"""Putting a container on an endpoint, for a release and for `nestling compile`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nestling.aws.endpoints import Endpoints, EndpointState
from nestling.core.settings.schema import EndpointSettings

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import ContainerDefinitionTypeDef

# Beyond SageMaker's own limit for an update, which is half an hour plus two bakes of up to an hour.
DEADLINE_SECONDS = 4 * 3600


@dataclass(frozen=True)
class Deployment:
    endpoints: Endpoints
    owner: str
    config: str
    container: "ContainerDefinitionTypeDef"
    settings: EndpointSettings
    capture: int = 0

    def send(self, state: EndpointState | None, update_options: dict[str, Any]) -> bool:
        """Ask an endpoint that is not busy to move. False means: wait until it has gone, and send again."""
        if state and state.status == "Failed":
            self.endpoints.delete(self.owner)  # Nothing else can be done with a failed endpoint.
            return False
        self.endpoints.add_config(self.owner, self.config, self.container, self.settings, self.capture)
        if state is None:
            self.endpoints.create(self.owner, self.config)
        elif state.can_take(self.settings):
            self.endpoints.update(self.owner, self.config, {} if state.serverless else update_options)
        else:
            self.endpoints.delete(self.owner)
            return False
        return True
