"""Compiling, and deploying, the model of any training job."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import Field

from nestling.client.arguments import Overrides, PathLike, read_settings
from nestling.client.progress import ProgressReporter
from nestling.client.session import StackClient, translate_errors
from nestling.core.errors import InputError
from nestling.core.history import Verification
from nestling.core.models import neo
from nestling.core.results import Result
from nestling.core.settings import Settings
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


class CompileMethods(StackClient):
    """Compiling a model that needs no project."""

    @translate_errors
    def compile(
        self,
        source: PathLike,
        *,
        target: str = "ml_c5",
        input_shapes: Mapping[str, Sequence[int]] | Iterable[str] = (),
        framework: str | None = None,
        framework_version: str | None = None,
        compiler_options: str | None = None,
        output: PathLike | None = None,
        deploy: bool = False,
        name: str | None = None,
        image: str | None = None,
        images: PathLike | None = None,
        settings: Overrides = None,
    ) -> Compiled:
        """Compile the model of a training job, an S3 URI or a path, and deploy it if asked."""
        if isinstance(input_shapes, Mapping):
            input_shapes = [f"{key}={','.join(map(str, sizes))}" for key, sizes in input_shapes.items()]
        source = os.fspath(source)
        shapes = neo.parse_shapes(list(input_shapes))
        overrides = read_settings(settings)
        file, photos = Path(output) if output else None, Path(images) if images else None
        device = None if target == "none" else neo.Target.named(target)
        _check_options(device, deploy, file, bool(image or photos))
        resolved = plan.settings_for(device, overrides)
        hardware = device.output_config(compiler_options) if device else {}
        owner = attachment.owner_for(digest(source, target)[:8] if name is None else name)
        services = self._session.open()
        if device:
            device.require_region(services.stack.region)
        with tempfile.TemporaryDirectory() as scratch:
            work = _CompileWork(services, source, framework, Path(scratch), self._session.progress)
            model = work.neo_input(device, framework_version, shapes) if device else None
            files = work.artifact.files
            hosting = plan.hosting_for(work.framework, files, device, image) if deploy else None
            if hosting and hosting.ours:
                work.record_known_answers(photos)
            attempt = Compilation(services, owner, resolved.release)
            if model:
                work.compile(attempt, model, hardware, file)
            if hosting:
                work.deploy(attempt, owner, hosting, resolved)
        return Compiled(
            name=owner,
            source=source,
            framework=work.framework,
            target=target,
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


class _CompileWork:
    """One model's way from its source to its endpoint."""

    def __init__(
        self,
        services: Services,
        source: str,
        framework: str | None,
        scratch: Path,
        progress: ProgressReporter,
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
        from nestling.client import compile_inputs  # ONNX is slow to import.

        version = version or self.artifact.versions.get(self.framework)
        if self.framework == "onnx":
            graph = compile_inputs.StaticGraph(self.artifact.folder / self._file, shapes)
            self._for_neo, shapes = plan.FetchedModel(self._scratch / "static"), graph.shapes
            self._for_neo.folder.mkdir()
            graph.save(self._for_neo.folder / plan.MODEL_FILE)
            if graph.too_new:
                self._progress.note(graph.too_new, "yellow")
        return neo.input_config(self.framework, version, shapes, target)

    def record_known_answers(self, chosen: Path | None) -> None:
        from nestling.client import compile_inputs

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
