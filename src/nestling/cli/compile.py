"""Compiling, and deploying, the model of any training job."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from nestling.cli import compile_inputs
from nestling.cli.connect import connect
from nestling.cli.options import Assignments, Json, StackName, read_overrides, stack_flag
from nestling.cli.output import Output
from nestling.core import neo
from nestling.core.digests import digest
from nestling.core.errors import InputError
from nestling.core.layout import S3Uri
from nestling.core.settings import Settings
from nestling.pipeline.compile import endpoints, plan, records, sources
from nestling.pipeline.compile.jobs import Attempt
from nestling.pipeline.job_requests import Request
from nestling.pipeline.services import Services
from nestling.pipeline.views import View

_FIELDS = ("compiled", "compiler", "job", "endpoint", "verification")


def compile(
    source: Annotated[
        str, typer.Argument(help="A training job's name, or a model's S3 URI, file or folder.")
    ],
    target_name: Annotated[
        str, typer.Option("--target", help="A Neo device, a platform such as linux-arm64, or none.")
    ] = "ml_c5",
    input_shapes: Annotated[
        list[str] | None,
        typer.Option("--input-shape", metavar="NAME=1,3,224,224", help="One input. ONNX graphs know theirs."),
    ] = None,
    framework: Annotated[str | None, typer.Option(help="Unless the files' names tell it.")] = None,
    framework_version: Annotated[str | None, typer.Option(help="The version that exported it.")] = None,
    compiler_options: Annotated[str | None, typer.Option(help="Neo's CompilerOptions.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Download the result to a new file.")
    ] = None,
    deploy: Annotated[bool, typer.Option("--deploy", help="Serve it on an endpoint of its own.")] = False,
    name: Annotated[str | None, typer.Option(help="Names the endpoint. Using it again updates that.")] = None,
    image: Annotated[
        str | None, typer.Option(help="Serve with this container image, not nestling's.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Photos to check the compiled model on.")
    ] = None,
    assignments: Assignments = None,
    stack: StackName = None,
    as_json: Json = False,
) -> None:
    """With --target none --deploy it is served uncompiled. No gate is asked, and no version is registered."""
    out, shapes = Output(as_json), neo.parse_shapes(input_shapes or [])
    target = None if target_name == "none" else neo.Target.named(target_name)
    _check_options(target, deploy, output, bool(image or images))
    settings = plan.settings_for(target, read_overrides(None, assignments))
    hardware = target.output_config(compiler_options) if target else {}
    owner = records.owner_for(digest(source, target_name)[:8] if name is None else name)
    services = connect(stack, out)
    if target:
        target.require_region(services.stack.region)
    with tempfile.TemporaryDirectory() as scratch:
        work = _Work(services, source, framework, Path(scratch), out)
        model = work.neo_input(target, framework_version, shapes) if target else None
        hosting = plan.hosting_for(work.framework, work.artifact.files, target, image) if deploy else None
        if hosting and hosting.ours:
            work.ask_original(images)
        attempt = Attempt(services, owner, settings.release)
        if model:
            work.compile(attempt, model, hardware, output)
        if hosting:
            work.deploy(attempt, owner, hosting, settings)
    document = {"name": owner, "source": source, "framework": work.framework, "target": target_name}
    out.result(document | work.done, *_lines(work.done, owner, hosting, stack))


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
        self, services: Services, source: str, framework: str | None, scratch: Path, out: Output
    ) -> None:
        self._services, self._scratch, self._out = services, scratch, out
        self.artifact = self._for_neo = sources.fetch(services, source, scratch)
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
            self._for_neo, shapes = sources.Artifact(self._scratch / "static"), graph.shapes
            self._for_neo.folder.mkdir()
            graph.save(self._for_neo.folder / plan.MODEL_FILE)
            if graph.too_new:
                self._out.note(graph.too_new, "yellow")
        return neo.input_config(self.framework, version, shapes, target)

    def ask_original(self, chosen: Path | None) -> None:
        folder, scratch = self.artifact.folder, self._scratch
        images = compile_inputs.real_images(self._services.bucket, folder, chosen, scratch)
        self._real_images = bool(images)
        compile_inputs.known_answers(
            folder, images or compile_inputs.drawn_images(scratch), scratch / "known.tar"
        )

    def compile(self, attempt: Attempt, model: Request, hardware: Request, output: Path | None) -> None:
        with self._out.stderr.status("Compiling"):
            uri = attempt.upload("input/model.tar.gz", sources.pack(self._for_neo.folder, self._archive))
            job = attempt.compile({"S3Uri": uri, **model}, hardware).description
            compiled, self._neo_image = job["ModelArtifacts"]["S3ModelArtifacts"], job.get("InferenceImage")
            compiler = attempt.compiler_of(compiled, set(self._for_neo.files))
        self.done |= {"compiled": compiled, "compiler": compiler, "job": job["CompilationJobName"]}
        if output:
            self._services.bucket.download(S3Uri.parse(compiled).key, output)

    def deploy(self, attempt: Attempt, owner: str, hosting: plan.Hosting, settings: Settings) -> None:
        compiled = self.done["compiled"]
        if hosting.ours:
            container = attempt.requests.container(self._verified(attempt, compiled))
        else:
            container = hosting.container(compiled or self._original(attempt), self._neo_image)
        with self._out.stderr.status("Deploying"):
            endpoints.deploy(self._services, owner, attempt.number, container, settings.endpoint)
        self.done["endpoint"] = self._services.endpoints.name(owner)

    def _verified(self, attempt: Attempt, compiled: str | None) -> str:
        if compiled and not self._real_images:
            self._out.note(
                "The compiled model is checked on drawn patterns only. --images checks photos.", "yellow"
            )
        with self._out.stderr.status("Verifying"):
            inputs = {
                "original": self._original(attempt),
                "known": attempt.upload("known/known.tar", self._scratch / "known.tar"),
                **({"compiled": compiled} if compiled else {}),
            }
            verification, artifact = attempt.verify(inputs, labels_matter=self._real_images)
        self.done["verification"] = verification.model_dump(exclude={"format"})
        return artifact

    def _original(self, attempt: Attempt) -> str:
        return attempt.upload("original/model.tar.gz", sources.pack(self.artifact.folder, self._archive))

    @property
    def _archive(self) -> Path:
        return self._scratch / "upload.tar.gz"


def _lines(done: View, owner: str, hosting: plan.Hosting | None, stack: str | None) -> list[str]:
    lines, verification = [], done["verification"]
    if done["compiled"]:
        lines.append(f"Compiled by {done['compiler']}: {done['compiled']}")
        lines.append(
            verification["reason"] if verification else "Its answers were not compared with the original's."
        )
    if hosting:
        compiled = verification["compiled"] if verification else done["compiled"]
        lines.append(
            f"Endpoint {done['endpoint']} serves the {'compiled' if compiled else 'original'} model."
        )
        if hosting.ours:
            lines.append(f"To ask it: nestling predict PHOTO --project {owner}{stack_flag(stack)}")
        lines.append(f"To remove it: nestling destroy --project {owner}{stack_flag(stack)}")
    return lines
