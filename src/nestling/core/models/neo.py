"""What SageMaker Neo's documentation says it compiles, and the parts of the request that ask for it."""

import difflib
import json
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from nestling.core.errors import InputError
from nestling.core.storage.documents import Document

Shapes = dict[str, list[int]]

# Neo's words for a graph that it will never compile.
UNSUPPORTED_GRAPH = re.compile("OperatorNotImplemented|TVM cannot convert")


class CompilerInput(Document):
    """What the releases of a run's version compile."""

    graph: str | None
    """The key of a batch-1 graph's archive. None for a quantised model, which ships as it was judged."""
    digest: str | None = None
    """The graph's, so that equal graphs are compiled once. A run of an earlier release has none."""
    has_head: bool = False
    """The graph is a frozen backbone alone, and the version's heads run after it, uncompiled."""


class Support(NamedTuple):
    """The versions of a framework that Neo has, and whether they also read models of `earlier` ones."""

    versions: tuple[str, ...]
    earlier: bool = True

    def __str__(self) -> str:
        if not self.versions:
            return "(versions undocumented)"
        return ", ".join(self.versions) + (" or earlier" if self.earlier else "")


_CLOUD = {
    "tensorflow": Support(("1.15", "2.9"), earlier=False),
    "keras": Support(("2.2",)),
    "onnx": Support(("1.7",)),
    "pytorch": Support(("1.4", "1.5", "1.6", "1.7", "1.8", "1.12", "1.13", "2.0"), earlier=False),
    "mxnet": Support(("1.8",)),
}
SUPPORT = {
    "CPU": _CLOUD,
    "GPU": _CLOUD,
    "Graviton": _CLOUD,
    "Inferentia": {
        "tensorflow": Support(("1.15", "2.5")),
        "pytorch": Support(("1.7", "1.8", "1.9")),
        "mxnet": Support(("1.5", "1.8")),
    },
    # The guide names no versions for these, so the user's is passed on.
    "Inferentia2 and Trainium": {"tensorflow": Support(()), "pytorch": Support(())},
    "edge": _CLOUD
    | {
        "tensorflow": Support(("1.15", "2.4")),
        "tflite": Support(("1.15",)),
        "pytorch": Support(("1.7", "1.8")),
    },
}
_DEVICES = {
    "CPU": "ml_c5 ml_c4 ml_m5 ml_m4 lambda",
    "GPU": "ml_g4dn ml_p3 ml_p2",
    "Graviton": "ml_c6g ml_m6g",
    "Inferentia": "ml_inf1",
    "Inferentia2 and Trainium": "ml_inf2 ml_trn1",
    "edge": """rasp4b rasp3b jetson_tx1 jetson_tx2 jetson_nano jetson_xavier imx8qm imx8mplus deeplens rk3399
        rk3288 aisage sbe_c qcs605 qcs603 sitara_am57x amba_cv2 amba_cv22 amba_cv25 jacinto_tda4vm x86_win32
        x86_win64 coreml""",
}
FAMILIES = {device: family for family, devices in _DEVICES.items() for device in devices.split()}
_PLATFORM = re.compile(
    r"(?P<Os>linux|android)-(?P<Arch>x86_64|x86|arm64|arm_eabi|arm_eabihf)"
    r"(?:-(?P<Accelerator>intel_graphics|mali|nvidia|nna))?"
)
_REGIONS = {"ml_inf2": "us-east-2", "ml_trn1": "us-east-1"}
_SMALLEST = {"ml_c4": "large", "ml_c5": "large", "ml_m5": "large", "ml_c6g": "large", "ml_m6g": "large"}
_SMALLEST |= {"ml_p3": "2xlarge", "ml_trn1": "2xlarge"}
_NVIDIA_OPTIONS = ("gpu-code", "trt-ver", "cuda-ver")
SUFFIXES = {
    "tensorflow": (".pb", ".pbtxt"),
    "keras": (".h5",),
    "onnx": (".onnx",),
    "pytorch": (".pt", ".pth"),
    "mxnet": (".params",),
    "tflite": (".tflite",),
}
_BESIDE_A_SAVED_MODEL = ("fingerprint.pb", "keras_metadata.pb")


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    platform: dict[str, str] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str) -> "Target":
        if parts := _PLATFORM.fullmatch(name):
            return cls(
                name, "edge", {key: value.upper() for key, value in parts.groupdict().items() if value}
            )
        if name not in FAMILIES:
            nearest = difflib.get_close_matches(name, FAMILIES, n=1, cutoff=0)[0]
            raise InputError(
                f"Neo has no target {name!r}. Did you mean {nearest}? A platform is written like linux-arm64 "
                "or linux-x86_64-nvidia."
            )
        return cls(name, FAMILIES[name])

    def require_region(self, region: str) -> None:
        if (only := _REGIONS.get(self.name, region)) != region:
            raise InputError(f"Neo compiles for {self.name} only in {only}. Use a stack there, or ml_inf1.")

    @property
    def instance_type(self) -> str | None:
        """The smallest that runs its models, if SageMaker hosts any."""
        hosted = self.name.startswith("ml_")
        return f"{self.name.replace('_', '.')}.{_SMALLEST.get(self.name, 'xlarge')}" if hosted else None

    def output_config(self, options: str | None) -> dict[str, Any]:
        config: dict[str, Any] = (
            {"TargetPlatform": self.platform} if self.platform else {"TargetDevice": self.name}
        )
        if options and self.name in ("ml_inf1", "ml_inf2", "ml_trn1"):
            return config | {"CompilerOptions": json.dumps(options)}  # Neuron's flags, as one JSON string.
        try:
            chosen = {**json.loads(options or "{}")}
        except (ValueError, TypeError) as error:
            raise InputError(
                '--compiler-options must be a JSON object, such as {"mcpu": "skylake"}.'
            ) from error
        if self.platform.get("Accelerator") == "NVIDIA" and not chosen.keys() >= set(_NVIDIA_OPTIONS):
            raise InputError(
                f"{self.name} needs --compiler-options such as "
                '{"gpu-code": "sm_72", "trt-ver": "7.1.3", "cuda-ver": "10.2"}.'
            )
        return config | ({"CompilerOptions": json.dumps(chosen)} if chosen else {})


def input_config(framework: str, version: str | None, shapes: Shapes, target: Target) -> dict[str, str]:
    """Neo's InputConfig, but for S3Uri."""
    chosen = neo_version(framework, version, target)
    if not shapes or ("" in shapes and framework != "pytorch"):
        example = "input=1,224,224,3" if framework in ("tensorflow", "tflite") else "input=1,3,224,224"
        raise InputError(
            f"Neo must be told the input's name and shape. Add --input-shape {example}, or its like."
        )
    for name, shape in shapes.items():
        if framework == "keras" and len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3):
            turned = ",".join(str(shape[axis]) for axis in (0, 3, 1, 2))
            raise InputError(
                f"Neo takes a Keras model's shape with channels first: --input-shape {name}={turned}."
            )
    # PyTorch's inputs go by position, and may do without names.
    inputs = list(shapes.values()) if "" in shapes else shapes
    config = {"Framework": framework.upper(), "DataInputConfig": json.dumps(inputs)}
    # As SageMaker's SDK does: a version goes only where Neo has more than one to choose from.
    several = len(SUPPORT[target.family][framework].versions) != 1
    return config | ({"FrameworkVersion": chosen} if several else {})


def neo_version(framework: str, version: str | None, target: Target) -> str:
    """The version of Neo's that reads a model exported by `version`."""
    support = SUPPORT[target.family].get(framework)
    if support and framework == "onnx" and version is None:
        return support.versions[-1]
    if support and version is None:
        raise InputError(
            f"Add --framework-version, the {framework} that exported the model. Neo reads {support}."
        )
    if support and version and (chosen := _reader(support, version)):
        return chosen
    takes = "; ".join(f"{name} {support}" for name, support in SUPPORT[target.family].items())
    elsewhere = [
        _DEVICES[family].split()[0]
        for family, table in SUPPORT.items()
        if (other := table.get(framework)) and other.versions and (version is None or _reader(other, version))
    ]
    model = f"{framework} {version}" if version else framework
    advice = (
        f"It compiles for {', '.join(elsewhere)}."
        if elsewhere
        else "Export it as ONNX, with opset 12 or less."
    )
    raise InputError(f"Neo does not compile {model} for {target.name}, which takes: {takes}. {advice}")


def _reader(support: Support, version: str) -> str | None:
    wanted = _numbers(version)
    if not support.versions:
        return "{}.{}".format(*wanted)
    for offered in support.versions:
        have = _numbers(offered)
        if wanted == have or (support.earlier and wanted < have):
            return offered
    return None


def _numbers(version: str) -> tuple[int, int]:
    if not (found := re.match(r"([0-9])\.([0-9]{1,3})\b", version)):
        raise InputError(f"{version!r} is not a framework version. Write it like 2.9 or 1.13.1.")
    return int(found[1]), int(found[2])


def parse_shapes(texts: list[str]) -> Shapes:
    """From `image=1,3,224,224`, or from Neo's own JSON. A shape without a name gets the name ""."""
    shapes: Shapes = {}
    for text in texts:
        try:
            name, _, sizes = text.rpartition("=")
            given = json.loads(text) if text.startswith("{") else {name: json.loads(f"[{sizes.strip('[]')}]")}
            valid = given and all(
                shape and all(type(n) is int and n > 0 for n in shape) for shape in given.values()
            )
        except (ValueError, TypeError):
            valid = False
        if not valid:
            raise InputError(f"{text!r} is not an input shape. Write sizes above 0, like image=1,3,224,224.")
        shapes |= given
    if "" in shapes and len(texts) > 1:
        raise InputError("With several inputs, give each shape its name, like image=1,3,224,224.")
    return shapes


def model_file(files: list[str], framework: str | None) -> tuple[str, str]:
    """The framework, told by suffix unless it is given, and the one file that Neo would read."""
    if framework not in (None, *SUFFIXES):
        raise InputError(f"--framework cannot be {framework!r}. Choose from {', '.join(SUFFIXES)}.")
    wanted = {framework: SUFFIXES[framework]} if framework else SUFFIXES
    # macOS's tar adds a ._ file beside each file.
    paths = [
        p for p in map(PurePosixPath, sorted(files)) if not p.name.startswith(("._", *_BESIDE_A_SAVED_MODEL))
    ]
    found = [
        (name, str(path)) for name, suffixes in wanted.items() for path in paths if path.suffix in suffixes
    ]
    if len(found) == 1:
        return found[0]
    if found:
        advice = "Choose with --framework." if len(dict(found)) > 1 else "Remove all but one."
        raise InputError(
            f"Neo takes one model, and this holds {', '.join(file for _, file in found[:5])}. {advice}"
        )
    endings = ", ".join(suffix for suffixes in wanted.values() for suffix in suffixes)
    advice = (
        " Neo cannot read Keras 3: export it as ONNX." if any(p.suffix == ".keras" for p in paths) else ""
    )
    raise InputError(f"It holds no model that Neo reads: no file's name ends in {endings}.{advice}")
