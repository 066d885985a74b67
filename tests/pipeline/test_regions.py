"""What an account may lack: Neo, and newer fields in Step Functions' SageMaker tasks."""

from types import SimpleNamespace

import pytest

from functions import on_decision, release_steps
from nestling.core.runs.steps import JobRef
from nestling.pipeline.jobs.driver import JobFailedError, JobStep
from nestling.pipeline.jobs.standalone import StandaloneJob
from tests.pipeline.conftest import CONTEXT, sample
from tests.pipeline.uploads import act, planned, registered, with_dataset

# The ten that the Step Functions guide lists for createTrainingJob, and Environment, which the CDK sends.
KNOWN_FIELDS = {
    *("AlgorithmSpecification", "HyperParameters", "InputDataConfig", "OutputDataConfig", "ResourceConfig"),
    *("RoleArn", "StoppingCondition", "Tags", "TrainingJobName", "VpcConfig", "Environment"),
}


@pytest.fixture(params=["UnknownOperationException", "AccessDeniedException"])
def without_neo(services, request):
    def refuse(**_):
        return SimpleNamespace(status_code=400), {"Error": {"Code": request.param, "Message": "No."}}

    for verb in ("Create", "Describe", "Stop"):
        services.clients["sagemaker"].meta.events.register(
            f"before-call.sagemaker.{verb}CompilationJob", refuse
        )
    return services


@pytest.mark.parametrize("caught", [{"Error": "SageMaker.SageMakerException", "Cause": "No."}, None])
def test_without_neo_a_release_goes_on_with_the_original(without_neo, caught):
    services = without_neo
    services.registry.set_approval(registered(services), "approved", "")
    on_decision.handler(sample("on_decision"), CONTEXT)

    def start_job(history):
        step = history.releases[0].step("compile")
        step.begin()
        step.jobs, step.awaiting_job = [JobRef(kind="compilation", name="refused")], True

    services.projects.update_history("birds", start_job)
    assert release_steps.handler(sample("release_steps") | {"caught": caught}, CONTEXT)["next"] == "Advance"
    assert release_steps.handler(sample("release_steps") | {"action": "verify"}, CONTEXT)["next"] == "Verify"
    (release,) = services.projects.history("birds").releases
    assert (release.compiled, release.step("compile").status) == (None, "failed")
    assert "the original ships. Neo cannot be used" in release.model_dump_json()


def test_without_neo_a_compilation_can_be_stopped_and_compile_says_why_it_failed(without_neo):
    without_neo.jobs.stop(JobRef(kind="compilation", name="refused"))
    fields = {"RoleArn": without_neo.stack.job_role, "OutputConfig": {"S3OutputLocation": "s3://b/"}}
    step = JobStep(
        "compilation", "mine", lambda name: {"CompilationJobName": name, "StoppingCondition": {}} | fields
    )
    with pytest.raises(JobFailedError, match="Neo cannot be used"):
        StandaloneJob(without_neo, "compile", step, lambda job: None, lambda: False).run()


def test_a_default_run_sends_only_fields_that_step_functions_is_known_to_take(services):
    assert act(with_dataset(services, planned(services)), "train")["request"].keys() <= KNOWN_FIELDS
