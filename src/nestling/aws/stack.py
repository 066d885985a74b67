"""What template.yaml tells the functions about their stack."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator

from nestling.aws.clients import Clients, unless_missing
from nestling.core.errors import NotFoundError
from nestling.core.storage import names

if TYPE_CHECKING:
    from types_boto3_sagemaker.type_defs import TagTypeDef

_PREFIX = "NESTLING_"
CommaList = Annotated[list[str], BeforeValidator(lambda text: [part for part in text.split(",") if part])]


class Stack(BaseModel):
    name: Annotated[str, AfterValidator(names.check_stack)]
    region: str
    bucket: str
    table: str
    topic: str
    train_machine: str
    release_machine: str
    job_role: str
    script_role: str = ""
    endpoint_role: str
    training_registry: str
    serving_registry: str
    bake_seconds: int = 0
    log_retention_days: int = 30
    kms_key: str = ""
    subnets: CommaList = []
    security_groups: CommaList = []
    cost_tags: CommaList = []
    wheels: str = ""
    mlflow_uri: str = ""
    is_default: bool = False
    """Whether commands reach it without `--stack`."""

    @classmethod
    def from_environment(cls, variables: Mapping[str, str]) -> Self:
        ours = {name: value for name, value in variables.items() if name.startswith(_PREFIX)}
        return cls.model_validate({name.removeprefix(_PREFIX).lower(): value for name, value in ours.items()})

    @classmethod
    def discover(cls, clients: Clients, name: str) -> Self:
        """Read a deployed stack's description from one of its functions, so that there is one copy of it."""
        with unless_missing():
            function = clients["lambda"].get_function_configuration(
                FunctionName=f"{names.check_stack(name)}-sweep"
            )
            return cls.from_environment(function["Environment"]["Variables"])
        raise NotFoundError(
            f"There is no nestling stack {name!r} in {clients.session.region_name}. "
            "Check the name, AWS_PROFILE and AWS_DEFAULT_REGION, or deploy it with `sam deploy`."
        )

    @property
    def option(self) -> str:
        """What a command must end with to reach this stack."""
        return "" if self.is_default else f" --stack {self.name}"

    def training_image(self, instance_type: str) -> str:
        device = "gpu" if instance_type.startswith(("ml.g", "ml.p")) else "cpu"
        return f"{self.training_registry}/tensorflow-training:2.21.0-{device}-py312"

    @property
    def serving_image(self) -> str:
        return f"{self.serving_registry}/sagemaker-scikit-learn:1.9-0-cpu-py3"

    def resource(self, *parts: str | int, limit: int = 63) -> str:
        return names.resource_name(self.name, *parts, limit=limit)

    def arn(self, resource: str) -> str:
        """That of a SageMaker resource, such as `endpoint/NAME`."""
        _, partition, _, region, account, _ = self.topic.split(":")
        return f"arn:{partition}:sagemaker:{region}:{account}:{resource}"

    def tags(self, project: str) -> list["TagTypeDef"]:
        pairs = dict(tag.partition("=")[::2] for tag in self.cost_tags)
        pairs |= {"nestling:stack": self.name, "nestling:project": project}
        return [{"Key": key.strip(), "Value": value.strip()} for key, value in pairs.items()]

    def encryption(self, field: str) -> dict[str, Any]:
        """The stack's KMS key under a request's name for it, or nothing."""
        return {field: self.kms_key} if self.kms_key else {}

    def volume_encryption(self, field: str, instance_type: str) -> dict[str, Any]:
        """Instances with their own disks encrypt them in hardware, and refuse a key."""
        family = instance_type.split(".")[1]
        own_disk = "d" in family[2:] or family.startswith(("g", "p5", "p6", "trn"))
        return {} if own_disk else self.encryption(field)

    @property
    def network(self) -> dict[str, Any]:
        vpc = {"Subnets": self.subnets, "SecurityGroupIds": self.security_groups}
        return {"VpcConfig": vpc} if self.subnets else {}
