"""Compiling, and deploying, the model of any training job."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from nestling.client import compile_inputs
from nestling.client.link import Link
from nestling.client.progress import Progress
from nestling.core.errors import InputError
from nestling.core.history import Verification
from nestling.core.models import neo
from nestling.core.results import Result
from nestling.core.settings import Layer, Settings
from nestling.core.storage.archives import digest
from nestling.core.storage.layout import S3Uri
from nestling.pipeline.compile import attachment, plan
from nestling.pipeline.compile.attachment import Compilation
from nestling.pipeline.jobs.requests import Request
from nestling.pipeline.review.views import View
from nestling.pipeline.services import Services

_FIELDS = ("compiled", "compiler", "job", "endpoint", "verification")


class Compiled(Result):
    name: str
    """It stands for a project's name, to ask or to destroy the endpoint."""
    source: str
    framework: str
    target: str
    compiled: str | None
    compiler: str | None
    job: str | None
    endpoint: str | None
    verification: Verification | None
    answers_predict: bool = Field(exclude=True)
    """Whether the endpoint runs nestling's own serving code."""


@dataclass(frozen=True)
class Order:
    source: str
    target: str
    shapes: neo.Shapes
    framework: str | None
    framework_version: str | None
    compiler_options: str | None
    output: Path | None
    deploy: bool
    name: str | None
    image: str | None
    images: Path | None
    overrides: Layer


def compile_model(link: Link, order: Order) -> Compiled:
    target = None if order.target == "none" else neo.Target.named(order.target)
    _check_options(target, order.deploy, order.output, bool(order.image or order.images))
    settings = plan.settings_for(target, order.overrides)
    hardware = target.output_config(order.compiler_options) if target else {}
    owner = attachment.owner_for(digest(order.source, order.target)[:8] if order.name is None else order.name)
    services = link.open()
    if target:
        target.require_region(services.stack.region)
    with tempfile.TemporaryDirectory() as scratch:
        work = _Work(services, order.source, order.framework, Path(scratch), link.progress)
        model = work.neo_input(target, order.framework_version, order.shapes) if target else None
        files = work.artifact.files
        hosting = plan.hosting_for(work.framework, files, target, order.image) if order.deploy else None
        if hosting and hosting.ours:
            work.ask_original(order.images)
        attempt = Compilation(services, owner, settings.release)
        if model:
            work.compile(attempt, model, hardware, order.output)
        if hosting:
            work.deploy(attempt, owner, hosting, settings)
    return Compiled(
        name=owner,
        source=order.source,
        framework=work.framework,
        target=order.target,
        answers_predict=bool(hosting and hosting.ours),
        **work.done,
    )


def _check_options(target: neo.Target | None, deploy: bool, output: Path | None, serving: bool) -> None:
    if not target and (output or not deploy):
        raise InputError("--target none compiles nothing. Use it with --deploy, and without -o.")
    if serving and not deploy:
        raise InputError("--image and --images apply only with --deploy.")
    if output and (output.exists() or not output.absolute().parent.is_dir()):
        raise InputError(f"-o {output} must name a new file in a folder that exists.")


class _Work:
    """One model's way from its source to its endpoint."""

    def __init__(
        self, services: Services, source: str, framework: str | None, scratch: Path, progress: Progress
    ) -> None:
        self._services, self._scratch, self._progress = services, scratch, progress
        self.artifact = self._for_neo = plan.fetch(services, source, scratch)
        files = self.artifact.files
        if not framework and plan.CARD_FILE in files and plan.MODEL_FILE in files:
            files = [plan.MODEL_FILE]  # A script may leave its own format beside it.
        self.framework, self._file = neo.model_file(files, framework and framework.lower())
        self.done: View = dict.fromkeys(_FIELDS)
        self._neo_image: str | None = None
        self._real_images = False

    def neo_input(self, target: neo.Target, version: str | None, shapes: neo.Shapes) -> Request:
        version = version or self.artifact.versions.get(self.framework)
        if self.framework == "onnx":
            graph = compile_inputs.StaticGraph(self.artifact.folder / self._file, shapes)
            self._for_neo, shapes = plan.FetchedModel(self._scratch / "static"), graph.shapes
            self._for_neo.folder.mkdir()
            graph.save(self._for_neo.folder / plan.MODEL_FILE)
            if graph.too_new:
                self._progress.note(graph.too_new, "yellow")
        return neo.input_config(self.framework, version, shapes, target)

    def ask_original(self, chosen: Path | None) -> None:
        folder, scratch = self.artifact.folder, self._scratch
        images = compile_inputs.real_images(self._services.bucket, folder, chosen, scratch)
        self._real_images = bool(images)
        compile_inputs.known_answers(
            folder, images or compile_inputs.drawn_images(scratch), scratch / "known.tar"
        )

    def compile(self, attempt: Compilation, model: Request, hardware: Request, output: Path | None) -> None:
        with self._progress.status("Compiling"):
            uri = attempt.upload("input/model.tar.gz", plan.pack(self._for_neo.folder, self._archive))
            job = attempt.compile({"S3Uri": uri, **model}, hardware).description
            compiled, self._neo_image = job["ModelArtifacts"]["S3ModelArtifacts"], job.get("InferenceImage")
            compiler = attempt.compiler_of(compiled, set(self._for_neo.files))
        self.done |= {"compiled": compiled, "compiler": compiler, "job": job["CompilationJobName"]}
        if output:
            self._services.bucket.download(S3Uri.parse(compiled).key, output)

    def deploy(self, attempt: Compilation, owner: str, hosting: plan.Hosting, settings: Settings) -> None:
        compiled = self.done["compiled"]
        if hosting.ours:
            container = attempt.requests.container(self._verified(attempt, compiled))
        else:
            container = hosting.container(compiled or self._original(attempt), self._neo_image)
        with self._progress.status("Deploying"):
            attachment.deploy(self._services, owner, attempt.number, container, settings.endpoint)
        self.done["endpoint"] = self._services.endpoints.name(owner)

    def _verified(self, attempt: Compilation, compiled: str | None) -> str:
        if compiled and not self._real_images:
            self._progress.note(
                "The compiled model is checked on drawn patterns only. --images checks photos.", "yellow"
            )
        with self._progress.status("Verifying"):
            inputs = {
                "original": self._original(attempt),
                "known": attempt.upload("known/known.tar", self._scratch / "known.tar"),
                **({"compiled": compiled} if compiled else {}),
            }
            verification, artifact = attempt.verify(inputs, labels_matter=self._real_images)
        self.done["verification"] = verification.model_dump(exclude={"format"})
        return artifact

    def _original(self, attempt: Compilation) -> str:
        return attempt.upload("original/model.tar.gz", plan.pack(self.artifact.folder, self._archive))

    @property
    def _archive(self) -> Path:
        return self._scratch / "upload.tar.gz"
