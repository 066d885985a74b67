"""nestling as it reaches users: a wheel, a git URL, and `sam build && sam deploy`."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.request import urlopen

import pytest
from cfnlint.decode import cfn_yaml

from tests.e2e.laptop import FAST, Laptop
from tests.e2e.test_console import serving_console

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
SAM = ROOT / ".tools/sam/bin/sam"


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def classifies(nestling, shapes, *options, source=None, **more):
    assert nestling("run", source or shapes, "--project", "mine", *FAST, *options, **more)["version"] == 1
    assert nestling("approve", 1, "--project", "mine", *options, **more)["live"] == 1
    answer = nestling("predict", shapes / "stripes" / "0.png", "--project", "mine", *options, **more)
    assert answer["predictions"][0]["label"] == "stripes"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(UV, "build", "--wheel", "--out-dir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_carries_the_whole_application(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    folders = [ROOT / folder for folder in ("statemachines", "functions", "training")]
    files = [file for folder in folders for file in folder.rglob("*.*") if file.suffix != ".pyc"]
    assert {f"nestling/app/{file.relative_to(ROOT)}" for file in [*files, ROOT / "template.yaml"]} <= names
    pages = [file for file in (ROOT / "src").rglob("*") if file.suffix in (".html", ".css", ".js")]
    assert pages
    assert {str(file.relative_to(ROOT / "src")) for file in pages} <= names
    assert not any(name.endswith(".pyc") for name in names)


@pytest.mark.long
@pytest.mark.ci
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_installed_outside_the_checkout(source, wheel, shapes, tmp_path):
    call(UV, "venv", "--python", sys.executable, tmp_path / "venv")
    requirement = wheel if source == "wheel" else f"nestling @ git+{ROOT.as_uri()}"
    call(UV, "pip", "install", "--python", tmp_path / "venv", requirement, cwd=tmp_path)
    nestling = Laptop(tmp_path / "home", [tmp_path / "venv/bin/nestling"])
    try:
        classifies(nestling, shapes, cwd=tmp_path)
    finally:
        nestling("down")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not SAM.exists():
        pytest.skip("needs the SAM CLI, which `make sam` installs")
    folder = tmp_path_factory.mktemp("sam") / "build"
    # This interpreter's own Lambda wheels, so that the bundles can be imported here.
    python = {"PYTHON": sys.executable, "LAMBDA_PYTHON": "{}.{}".format(*sys.version_info)}
    call(SAM, "build", "--build-dir", folder, cwd=ROOT, env=os.environ | python)
    return folder


@pytest.mark.skipif(
    os.uname()[::4] != ("Linux", "x86_64"), reason="the layer's wheels are for Lambda's platform"
)
def test_each_built_bundle_imports_in_a_clean_interpreter(built):
    resources = cfn_yaml.load(built / "template.yaml")["Resources"]
    functions = {
        name: r["Properties"] for name, r in resources.items() if r["Type"] == "AWS::Serverless::Function"
    }
    assert len(functions) >= 5
    for name, function in functions.items():
        module, _, handler = function["Handler"].rpartition(".")
        paths = [str(built / name), str(built / "DependenciesLayer" / "python")]
        script = f"import sys; sys.path += {paths}; from {module} import {handler}"
        call(sys.executable, "-I", "-S", "-c", script, env={})


# In Docker's place, it gives the container's name for this machine an address. No other name has one.
CONTAINER = """
import json, pkgutil, socket, sys, types
container, looked_up, real = json.loads(sys.argv[1]), set(), socket.getaddrinfo
def look_up(host, *rest):
    looked_up.add(host)
    return real("127.0.0.1", *rest) if host in container["hosts"] else []
socket.getaddrinfo = look_up
sys.path += container["folders"]
fields = ("function_name", "memory_limit_in_mb", "invoked_function_arn", "aws_request_id")
context = types.SimpleNamespace(**dict.fromkeys(fields, "1"))
outcome = pkgutil.resolve_name(container["handler"])(json.load(open(container["event"])), context)
print(json.dumps([sorted(looked_up), outcome]))
"""


@pytest.mark.long
@pytest.mark.ci
def test_sam_local_invoke_reaches_the_laptop_or_does_not_start(built, tmp_path):
    """Docker is not used: SAM resolves each documented command, and the built bundle runs with the result."""
    shutil.copy(ROOT / "samconfig.toml", tmp_path)
    shutil.copytree(ROOT / "events", tmp_path / "events")
    (tmp_path / ".aws-sam").mkdir()
    template = (built / "template.yaml").read_text()
    shutil.copytree(built, tmp_path / ".aws-sam/build", copy_function=os.link)
    manual = (ROOT / "docs/contributing.md").read_text()
    commands = re.findall(r"^sam (local invoke .*)$", manual, re.MULTILINE)
    assert len(commands) == template.count("AWS::Serverless::Function")
    sam = [SAM.with_name("python"), Path(__file__).with_name("sam_resolver.py")]
    refused = subprocess.run([*sam, *commands[0].split()], cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 2
    assert "local-stack.json" in refused.stderr

    laptop, outcomes = Laptop(tmp_path / "home"), {}
    try:
        shell = os.environ | laptop("env", "--sam", cwd=tmp_path)
        for command in commands:
            container = call(*sam, *command.split(), cwd=tmp_path, env=shell)
            variables = json.loads(container)["variables"]
            printed = call(
                sys.executable, "-I", "-S", "-c", CONTAINER, container, cwd=tmp_path, env=variables
            )
            hosts, outcomes[command.split()[2]] = json.loads(printed.splitlines()[-1])
            assert hosts == ["host.docker.internal"], command
    finally:
        laptop("down")
    assert outcomes["ApiFunction"]["statusCode"] == 200
    assert outcomes["SweepFunction"]["started"] == []


@pytest.mark.long
@pytest.mark.ci
def test_sam_deploy_makes_a_stack_that_the_cli_drives(built, laptop, shapes):
    """With a company's parameters, which must reach every job and endpoint."""
    env, clients = os.environ | laptop.env, laptop.clients
    clients["s3"].create_bucket(Bucket="company-photos")
    everything = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
    boundary = clients["iam"].create_policy(PolicyName="boundary", PolicyDocument=json.dumps(everything))
    key = clients["kms"].create_key()["KeyMetadata"]["Arn"]
    parameters = {
        "BakeSeconds": 0,
        "ImageBuckets": "company-photos,more-photos",
        "PermissionsBoundary": boundary["Policy"]["Arn"],
        "KmsKeyArn": key,
        "SubnetIds": "subnet-1,subnet-2",
        "SecurityGroupIds": "sg-1",
        "CostTags": "team=vision",
        "WheelsPrefix": "wheels/",
    }
    overrides = [f"{name}={value}" for name, value in parameters.items()]
    deploy = ["deploy", "--template-file", built / "template.yaml", "--config-file", ROOT / "samconfig.toml"]
    call(
        SAM,
        *deploy,
        "--stack-name",
        "team",
        "--no-confirm-changeset",
        "--parameter-overrides",
        *overrides,
        env=env,
    )

    bucket = "team-000000000000-us-east-1"
    clients["s3"].put_object(Bucket=bucket, Key="wheels/none-1-py3-none-any.whl", Body=b"")
    lines = []
    for path in shapes.glob("*/*"):
        clients["s3"].upload_file(path, "company-photos", name := str(path.relative_to(shapes)))
        lines.append(f"{name},{path.parent.name}")
    clients["s3"].put_object(Bucket="company-photos", Key="labels.csv", Body="\n".join(lines).encode())
    classifies(laptop, shapes, "--stack", "team", source="s3://company-photos/labels.csv", env=laptop.env)

    with serving_console(laptop, "--stack", "team", env=laptop.env) as address:
        assert "Version 1" in urlopen(f"{address}projects/mine").read().decode()

    sagemaker = clients["sagemaker"]
    for kind, operation in [
        ("ProcessingJob", "processing_job"),
        ("TrainingJob", "training_job"),
        ("CompilationJob", "compilation_job"),
        ("Model", "model"),
    ]:
        (*_, summaries) = (
            v
            for v in getattr(sagemaker, f"list_{operation}s")(NameContains="team-mine").values()
            if isinstance(v, list)
        )
        assert summaries
        for summary in summaries:
            found = getattr(sagemaker, f"describe_{operation}")(**{f"{kind}Name": summary[f"{kind}Name"]})
            assert found.get("NetworkConfig", found)["VpcConfig"]["Subnets"] == ["subnet-1", "subnet-2"]
            assert kind == "Model" or key in str(found)
            assert {"Key": "team", "Value": "vision"} in sagemaker.list_tags(ResourceArn=found[f"{kind}Arn"])[
                "Tags"
            ]
    assert laptop("destroy", "--stack", "team", "--yes", env=laptop.env)["removed"]
    assert sagemaker.list_endpoints(NameContains="team-")["Endpoints"] == []
    clients["cloudformation"].delete_stack(StackName="team")
    clients["cloudformation"].get_waiter("stack_delete_complete").wait(
        StackName="team", WaiterConfig={"Delay": 1}
    )
    assert clients["s3"].list_objects_v2(Bucket=bucket, Prefix="runs/mine/")["KeyCount"] > 0
