"""The model registry. Unlike AWS's, it remembers the true order of decisions, for the promises to read."""

from dataclasses import dataclass, field
from datetime import datetime

from tests.simulation import programs
from tests.simulation.aws.session import arn, invalid
from tests.simulation.aws.surroundings import PERSON


@dataclass
class Ruling:
    status: str
    time: datetime
    reported: bool = False
    """Its event was handled, or the command that made it ran to its end."""


@dataclass(eq=False)
class Package:
    record: dict
    weights: bytes
    rulings: list[Ruling] = field(default_factory=list)
    deleted: bool = False

    def __getitem__(self, name):
        return self.record[name]

    @property
    def run(self):
        return self["CustomerMetadataProperties"]["run"]

    def __repr__(self):
        return f"{'deleted ' * self.deleted}version {self['ModelPackageVersion']} (of {self.run})"


class Registry:
    def __init__(self, world):
        self._world = world
        self.groups: dict[str, int] = {}
        """The last number that each gave out."""
        self.ever: list[Package] = []

    def packages(self, group=None):
        return [p for p in self.ever if not p.deleted and group in (None, p["ModelPackageGroupName"])]

    def create_model_package_group(self, ModelPackageGroupName, **request):
        if ModelPackageGroupName in self.groups:
            raise invalid(f"Model Package Group already exists: {ModelPackageGroupName}")
        self.groups[ModelPackageGroupName] = 0

    def delete_model_package_group(self, ModelPackageGroupName):
        if self.packages(self._group(ModelPackageGroupName)):
            raise invalid("Model Package Group cannot be deleted because it still contains packages.")
        del self.groups[ModelPackageGroupName]

    def create_model_package(self, **request):
        group, token = self._group(request["ModelPackageGroupName"]), request.get("ClientToken", object())
        if earlier := [
            package for package in self.packages(group) if package.record.get("ClientToken") == token
        ]:
            return {"ModelPackageArn": earlier[0]["ModelPackageArn"]}
        uri = request["InferenceSpecification"]["Containers"][0]["ModelDataUrl"]
        if (artifact := self._world.s3.read(uri)) is None:
            raise invalid(f"Cannot find S3 object {uri}. Please check that it exists.")
        self.groups[group] = number = self.groups[group] + 1
        identity = {
            "ModelPackageVersion": number,
            "ModelPackageArn": arn("model-package", f"{group}/{number}"),
        }
        record = request | identity | {"CreationTime": self._world.scheduler.now()}
        self.ever.append(Package(record, programs.weights_in(artifact)))
        self._world.counts["versions"] += 1
        self._changed(self.ever[-1], {})
        return {"ModelPackageArn": identity["ModelPackageArn"]}

    def update_model_package(self, ModelPackageArn, **changes):
        package = self._find(ModelPackageArn)
        metadata = package["CustomerMetadataProperties"] | changes.get("CustomerMetadataProperties", {})
        package.record |= changes | {"CustomerMetadataProperties": metadata}
        self._changed(package, {"UpdatedModelPackageFields": list(changes)})
        return {"ModelPackageArn": ModelPackageArn}

    def delete_model_package(self, ModelPackageName):
        self._find(ModelPackageName).deleted = True

    def describe_model_package(self, ModelPackageName):
        return dict(self._find(ModelPackageName).record)

    def list_model_packages(self, ModelPackageGroupName):
        fields = ("ModelPackageVersion", "ModelPackageArn", "ModelPackageDescription", "ModelApprovalStatus")
        newest_first = reversed(self.packages(ModelPackageGroupName))
        summaries = [{name: package[name] for name in (*fields, "CreationTime")} for package in newest_first]
        return {"ModelPackageSummaryList": summaries}

    def _changed(self, package, detail):
        now = self._world.scheduler.now()
        package.record |= {"LastModifiedTime": now, "LastModifiedBy": {"IamIdentity": {"Arn": PERSON}}}
        ruling = Ruling(package["ModelApprovalStatus"], now)
        if "ModelApprovalStatus" in detail.get("UpdatedModelPackageFields", ()):
            package.rulings.append(ruling)
        times = {
            name: round(package[name].timestamp() * 1000) for name in ("CreationTime", "LastModifiedTime")
        }
        self._world.events.package_changed(
            package.record | times | detail, on_handled=lambda: setattr(ruling, "reported", True)
        )

    def _group(self, name):
        if name not in self.groups:
            raise invalid(f"ModelPackageGroup {name} does not exist.")
        return name

    def _find(self, package_arn):
        for package in self.packages():
            if package["ModelPackageArn"] == package_arn:
                return package
        raise invalid(f"ModelPackage {package_arn} does not exist.")
