import botocore.session
import pytest
from botocore.validate import validate_parameters

from nestling.aws.tuning.requests import tuning_request
from nestling.core.errors import InputError
from nestling.core.settings import Settings, check_layer, parse_assignments, resolve
from nestling.core.settings.tuning import Interval

FINETUNE = "training.mode=finetune"
SCRIPT = ("training.entry_point=train.py", "training.source_dir=s3://bucket/code.tar.gz")
TRAINING = {
    "TrainingJobName": "nestling-birds",
    "RoleArn": "arn:aws:iam::123456789012:role/job",
    "AlgorithmSpecification": {
        "TrainingImage": "image",
        "TrainingInputMode": "File",
        "MetricDefinitions": [],
    },
    "HyperParameters": {"sagemaker_program": "train.py", "rate": "0.1"},
    "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
    "StoppingCondition": {"MaxRuntimeInSeconds": 60},
    "CheckpointConfig": {"S3Uri": "s3://bucket/checkpoints"},
    "TensorBoardOutputConfig": {"S3OutputPath": "s3://bucket/board"},
    "ProfilerConfig": {"S3OutputPath": "s3://bucket/profile"},
    "Tags": [],
}


def settings(*assignments, beneath=()):
    return resolve(parse_assignments(beneath), parse_assignments(["tuning.trials=12", *assignments]))


def space(*assignments, **options):
    """As a job reads it: from the stored plan."""
    stored = Settings.model_validate_json(settings(*assignments, **options).model_dump_json())
    return stored.tuning.space(stored.training)


def request(*assignments, training=TRAINING, parents=()):
    made = tuning_request(training, settings(*assignments).tuning, space(*assignments), parents, True)
    model = botocore.session.get_session().get_service_model("sagemaker")
    validate_parameters(made, model.operation_model("CreateHyperParameterTuningJob").input_shape)
    return made


def test_each_mode_has_its_own_usual_ranges():
    assert space()["l2"] == Interval(min=1e-4, max=1.0, scale="log")
    assert list(space(FINETUNE)) == ["learning_rate", "dropout", "unfreeze_blocks"]
    assert list(space(FINETUNE, "tuning.ranges.dropout=false")) == ["learning_rate", "unfreeze_blocks"]


def test_naming_ranges_searches_only_those_and_fills_in_what_is_left_out():
    found = space(FINETUNE, "tuning.ranges.learning_rate.max=1", "tuning.ranges.batch_size=true")
    assert found == {
        "learning_rate": Interval(min=5e-6, max=1.0, scale="log"),
        "batch_size": Interval(min=8, max=64, scale="log"),
    }
    assert (found["learning_rate"].whole, found["batch_size"].whole) == (False, True)


def test_a_run_can_change_the_form_of_the_projects_range():
    bounds, listed = "tuning.ranges.l2={min=0.01,max=0.1}", "tuning.ranges.l2=[0.5,1]"
    assert space(listed, beneath=[bounds]) == {"l2": [0.5, 1]}
    assert space(bounds, beneath=[listed]) == {"l2": Interval(min=0.01, max=0.1, scale="log")}


def test_ranges_are_not_held_against_a_run_that_does_not_search():
    assert settings("tuning.ranges.dropout=true", "tuning.trials=1").tuning.trials == 1


def test_one_layer_may_hold_half_a_range():
    layer = parse_assignments(["tuning.trials=4", "tuning.ranges.width.max=9"])
    check_layer(layer, "--set")
    beneath = parse_assignments([*SCRIPT, "tuning.ranges.width.min=2"])
    assert resolve(beneath, layer).tuning.ranges["width"].bounds == [2, 9]


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        (["tuning.objective=test:accuracy"], "validation:loss"),
        (["tuning.trials=751"], "750"),
        (["tuning.warm_start=a,b,c,d,e,f"], "at most 5"),
        (["tuning.ranges.dropout=true"], "tuning.ranges.dropout: head mode tunes only l2"),
        (["tuning.ranges.l2=false", "tuning.ranges.label_smoothing=false"], "must name 1 to 30"),
        (["tuning.ranges.l2=0.1"], "Write a list of values"),
        (["tuning.ranges.l2=[]"], "List 1 to 30 values"),
        (["tuning.ranges.l2=[1,1]"], "each once"),
        (["tuning.ranges.l2=[nan,1]"], "Write a list of values"),
        (['tuning.ranges.l2=["big"]'], "'big' is not a number"),
        (["tuning.ranges.l2.low=1"], "min, max and scale, but no low"),
        (["tuning.ranges.l2.min=2"], r"min \(2\) must be under max"),
        (["tuning.ranges.l2.min=0"], "log scale needs a min above 0"),
        (["tuning.ranges.l2.max=inf"], "tuning.ranges.l2: min and max must be finite"),
        ([FINETUNE, "tuning.ranges.dropout.max=1"], "less than 1"),
        ([FINETUNE, "tuning.ranges.epochs.max=7.5"], "not a whole number"),
        (["tuning.strategy=grid"], "a grid needs a list of values in tuning.ranges.l2"),
        (["tuning.strategy=grid", "tuning.trials=2", "tuning.ranges.l2=[1,2,3]"], "grid has 3 points"),
        (["tuning.strategy=grid", "tuning.ranges.l2=[1,2]", "tuning.warm_start=a"], "cannot learn"),
        (SCRIPT, "must name 1 to 30"),
        ([*SCRIPT, "tuning.ranges.rate.min=1"], "both min and max"),
        ([*SCRIPT, "tuning.ranges.rate={min=0,max=1}"], "write min = 0.0"),
        ([*SCRIPT, "tuning.ranges.sagemaker_program=[1,2]"], "SageMaker's"),
    ],
)
def test_a_search_that_cannot_run_is_refused_with_one_reason(assignments, said):
    with pytest.raises(InputError, match=said) as refusal:
        settings(*assignments)
    assert "\n" not in str(refusal.value)


def test_the_request_has_every_kind_of_range_and_only_what_a_trial_takes():
    made = request(
        *SCRIPT,
        'tuning.ranges.rate={min=0.001,max=1,scale="log"}',
        "tuning.ranges.width={min=2,max=9}",
        'tuning.ranges.kind=["adam","1",2,true]',
        "tuning.objective=validation:accuracy",
        "tuning.early_stopping=true",
    )
    config, definition = made["HyperParameterTuningJobConfig"], made["TrainingJobDefinition"]
    assert config["ParameterRanges"] == {
        "ContinuousParameterRanges": [
            {"Name": "rate", "MinValue": "0.001", "MaxValue": "1.0", "ScalingType": "Logarithmic"}
        ],
        "IntegerParameterRanges": [
            {"Name": "width", "MinValue": "2", "MaxValue": "9", "ScalingType": "Linear"}
        ],
        "CategoricalParameterRanges": [{"Name": "kind", "Values": ['"adam"', '"1"', "2", "true"]}],
    }
    assert config["HyperParameterTuningJobObjective"]["Type"] == "Maximize"
    assert config["TrainingJobEarlyStoppingType"] == "Auto"
    assert definition["StaticHyperParameters"] == {"sagemaker_program": "train.py"}
    assert "CheckpointConfig" not in definition


def test_spot_trials_keep_their_checkpoints():
    made = request(training=TRAINING | {"EnableManagedSpotTraining": True})
    assert made["TrainingJobDefinition"]["CheckpointConfig"] == TRAINING["CheckpointConfig"]


def test_a_grid_runs_each_point_once():
    made = request("tuning.strategy=grid", "tuning.ranges.l2=[1,2,3]", "tuning.parallel=10")
    limits = made["HyperParameterTuningJobConfig"]["ResourceLimits"]
    assert limits == {"MaxNumberOfTrainingJobs": 3, "MaxParallelTrainingJobs": 3}


def test_a_warm_start_does_not_draw_its_parents_values_again():
    seeds = [
        request(parents=p)["HyperParameterTuningJobConfig"]["RandomSeed"] for p in ([], ["a"], ["b", "a"])
    ]
    assert len(set(seeds)) == 3
