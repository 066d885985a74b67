"""The student, with MobileNetV3's random weights under the tiny teacher."""

import json
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

from nestling.core.models.backbones import BACKBONES
from nestling.core.models.students import CHOSEN_SETTINGS, START_FILE, StudentStart
from nestling.core.settings import merge
from nestling.core.settings.training import TrainingSettings
from nestling.serving.classifier import Classifier
from nestling.serving.heatmaps import Heatmaps
from nestling.serving.images import Preprocessing, normalise
from nestling.serving.sessions import open_session
from tests.backbones.weights import write_random_mobilenet
from tests.train_job.tiny import TINY, WIDTH, TinyJob, hosts, port, stripes
from training.backbones.export import export_backbone
from training.backbones.mobilenet import load_exported
from training.backbones.student import StudentBackbone
from training.cluster import Cluster
from training.data.channels import Channels
from training.diagnostics.monitor import TrainingMonitor
from training.export.artifact import write_model
from training.export.graph import static_copy
from training.export.student import Student, stack_with_lda, write_student
from training.finetune.batches import Batches
from training.finetune.recipe import choose_augmentations, choose_size, gains_by_cropping
from training.finetune.steps import DistributedTrainer, TunableClassifier
from training.finetune.student import is_within_noise, own_settings, train_student
from training.finetune.teacher import DistillationLoss, Lesson, Teacher
from training.finetune.views import View
from training.heads.data import FeatureSet
from training.heads.linear import LinearHead, mean_and_std
from training.heads.probe import LinearProbe
from training.heads.selection import select_heads
from training.host import TrainingHost
from training.tasks import TASKS

# Each has a converter in python/tvm/relay/frontend/onnx.py of github.com/neo-ai/tvm, which is Neo's compiler.
NEO_OPERATORS = {
    *("Add", "Conv", "Div", "Gemm", "GlobalAveragePool", "HardSigmoid", "Identity"),
    *("Mul", "ReduceMean", "Relu", "Reshape", "Resize", "Slice", "Sqrt", "Transpose"),
}


class Unlabelled:
    def __init__(self):
        self.read = []

    def __len__(self):
        return 7

    def image(self, index, size):
        self.read.append(index)
        return stripes(index % 2, np.random.default_rng(index))


@pytest.fixture(scope="module")
def job(channels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in TinyJob(channels, folder).variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(BACKBONES, "tiny", TINY)
        inputs = Channels.from_environment()
        teacher = select_heads(inputs.data, LinearProbe(inputs.data, 0.1))[0].fit(inputs.data.train)
        yield SimpleNamespace(
            folder=folder, host=TrainingHost.from_environment(), inputs=inputs, teacher=teacher
        )


@pytest.fixture(scope="module")
def taught(job):
    weights, monitor, unlabelled = write_random_mobilenet(job.folder), TrainingMonitor(), Unlabelled()
    settings, job.inputs.plan.stated = TrainingSettings(epochs=2, unfreeze_blocks=2), ["learning_rate"]
    arguments = (job.host, Cluster(), job.inputs, settings, monitor, job.teacher)
    student = train_student(*arguments, weights=weights, unlabelled=unlabelled, sizes=[64])
    write_student(job.host.model, job.inputs, student, {})
    return SimpleNamespace(student=student, weights=weights, history=monitor.history, unlabelled=unlabelled)


@pytest.mark.ci
def test_a_student_is_shown_every_image_and_is_served_as_it_was_trained(job, taught, tmp_path):
    assert all(taught.unlabelled.read.count(index) >= 3 for index in range(7))  # Once for the teacher.
    # Before its head is refitted, which changes its answers.
    write_model(tmp_path, job.inputs, taught.student.graph, taught.student.preprocessing)
    images, history = job.inputs.images("validation"), taught.history
    answers = Classifier.load(tmp_path).predict(
        images.pixels(row, Preprocessing(64)) for row in range(len(images))
    )
    best = history.epochs[history.kept_epoch - 1].validation if history.kept_epoch else history.head
    assert len(history.epochs) == 2
    assert "for 2 epochs," in taught.student.why
    assert np.mean(answers.labels == images.labels) == pytest.approx(best.accuracy, abs=0.04)
    classifier = Classifier.load(job.host.model)
    assert classifier.card.calibration.unknown_threshold is not None
    assert Heatmaps.read(job.host.model).outputs == ["patches"]


@pytest.mark.ci
def test_a_setting_that_a_person_stated_holds_though_it_is_the_default(taught):
    assert taught.student.about["learning_rate"] == TrainingSettings().learning_rate


@pytest.mark.ci
def test_its_graph_is_within_what_neo_documents_and_fits_float16(taught):
    model = static_copy(taught.student.graph)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(each.domain, each.version) for each in model.opset_import]) == (7, [("", 12)])
    assert {node.op_type for node in model.graph.node} <= NEO_OPERATORS
    ends = (*model.graph.input, *model.graph.output)
    assert [(end.name, *(side.dim_value for side in end.type.tensor_type.shape.dim)) for end in ends] == [
        ("image", 1, 3, 64, 64),
        ("logits", 1, 2),
        ("embedding", 1, 960),
        ("patches", 1, 4, 960),
    ]
    kernels = [onnx.numpy_helper.to_array(each) for each in model.graph.initializer if len(each.dims) > 1]
    assert all((kernel.astype(np.float16) == kernel).all() for kernel in kernels)
    assert sum(kernel.size for kernel in kernels) < 3e6


@pytest.mark.ci
def test_a_later_student_starts_with_the_weights_of_its_graph(taught):
    backbone, graph = StudentBackbone(taught.weights), taught.student.graph
    for variable in backbone.blocks[-3].weights:
        variable.assign(variable * 1.5)
    load_exported(backbone, graph.graph)
    image = normalise(np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8), Preprocessing(64))
    (expected,) = open_session(graph.SerializeToString()).run(["embedding"], {"image": image})
    assert backbone(image).numpy() == pytest.approx(expected, abs=1e-4 * float(expected.max()))


@pytest.mark.ci
def test_a_cropping_student_answers_and_explains_by_the_middle_of_a_whole_image(job, taught, tmp_path):
    preprocessing = Preprocessing()
    graph = export_backbone(StudentBackbone(taught.weights, cropped=True), preprocessing)
    student = Student(graph, taught.student.head, preprocessing, {}, "", margin=1)
    assert {node.op_type for node in student.graph.graph.node} <= NEO_OPERATORS
    write_student(tmp_path, job.inputs, student, {})
    image = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    embedding, patches = open_session(graph.SerializeToString()).run(None, {"image": image})
    planes = (Image.fromarray(plane[25:-25, 25:-25]) for plane in image[0])
    middle = np.array([[plane.resize((224, 224), Image.Resampling.BILINEAR) for plane in planes]])
    assert embedding == pytest.approx(StudentBackbone(taught.weights)(middle).numpy(), abs=1e-2)
    assert patches.mean(axis=1) == pytest.approx(embedding, rel=1e-4)
    heat = Heatmaps.read(tmp_path).of({"patches": patches}, 0, preprocessing.shape)
    assert (heat != 0).tolist() == np.pad(np.ones((7, 7), bool), 1).tolist()


@pytest.mark.long
@pytest.mark.timeout(900)
def test_two_hosts_teach_one_student(channels, tmp_path):
    channels = shutil.copytree(channels, tmp_path / "channels")
    (channels / "dataset" / START_FILE).write_text(StudentStart().model_dump_json())
    weights = write_random_mobilenet(tmp_path / "weights").parent
    choices = {"augment": TrainingSettings().augment, "learning_rate": 1e-4}
    chief, other = hosts(channels, tmp_path, mode="head", epochs=1, unfreeze_blocks=1, **choices)
    for job in (chief, other):
        job.variables["SM_CHANNEL_STUDENT"] = str(weights)
        plan = json.loads((file := job.folder / "plan/plan.json").read_text())
        file.write_text(json.dumps(merge(plan, {"settings": {"model": {"prefer": "size"}}})))
    with chief.started() as first, other.started() as second:
        logs = [process.communicate()[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), logs
    assert len({re.findall(r"has weights (\w+)", log)[-1] for log in logs}) == 1
    assert Classifier.load(chief.model).card.lineage["student"]["epochs"] == 1
    assert not other.model.exists()


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_an_image_without_a_label_teaches_only_as_far_as_the_teacher_is_heeded(job, task):
    strategy, images = tf.distribute.get_strategy(), job.inputs.images("train")
    settings = TrainingSettings(batch_size=4, learning_rate=0.05, epochs=1, dropout=0)
    logits, zeros = np.tile(np.float32([-4, 4]), (4, 1)), np.zeros((4, 256, WIDTH), np.float32)
    lesson = Lesson(logits, zeros[:, 0], zeros, np.ones(4, np.float32), np.zeros(4, np.float32))
    backbone, head = port(None, 224), LinearHead("embedding", zeros[0, :WIDTH, :2], zeros[0, 0, :2])
    loss = DistillationLoss(TASKS[task].activation, zeros, lesson)
    network = TunableClassifier(backbone, 1, head, zeros[0, 0], zeros[0, 0] + 1, distillation=loss)
    outputs = {"embedding": zeros[:, 0], "patches": zeros}
    backbone.forward_features = lambda image: {n: v + backbone(image)[0] * 0 for n, v in outputs.items()}
    trainer = DistributedTrainer(strategy, network, settings, Batches(strategy, images, settings), False)
    unlabelled = (np.zeros((4, 3, 224, 224), np.float32), images.labels[:4], zeros[:, 0, 0], zeros[:, 0] + 1)
    for heed, order in ((0, [0, 0]), (1, [-1, 1])):
        step = trainer.train((*unlabelled, lesson.has_logits, *lesson), False, heed)
        assert (step.labelled, step.weight, step.loss) == (0, 0, 0)
        assert np.sign(network.bias.numpy()).tolist() == order


@pytest.mark.parametrize(
    ("stated", "gain", "blocks", "rate"),
    [
        ({}, 0.8, 10, 6e-4),
        ({}, 0.3, 16, 3e-4),
        ({"unfreeze_blocks": 16}, 0.8, 16, 3e-4),
        ({"learning_rate": 1e-5}, 0.8, 10, 1e-5),
    ],
)
def test_early_blocks_learn_only_where_the_pretrained_features_do_not_suit(stated, gain, blocks, rate):
    settings = own_settings(TrainingSettings(**stated), CHOSEN_SETTINGS.difference(stated), 8, gain)
    assert (settings.unfreeze_blocks, settings.learning_rate, settings.epochs) == (blocks, rate, 8)


def clusters(classes, spread, train, validation, width=64):
    """A feature set of noisy points around a centre for each class, and a thousand more points."""
    rng = np.random.default_rng(0)
    labels = np.arange(train + validation + 1000) % classes
    points = spread * rng.normal(size=(classes, width))[labels] + rng.normal(size=(len(labels), width))
    first, second, more = np.split(points.astype(np.float32), [train, train + validation])
    known = np.arange(train + validation)
    data = FeatureSet(
        TASKS["single-label"], classes, labels[known], known, {"embedding": (first, second)}, {}
    )
    return data, more, labels[len(known) :]


@pytest.mark.parametrize(("share", "kept"), [(1.5, True), (0.98, True), (0.6, False)])
def test_a_later_epoch_is_kept_unless_its_loss_is_higher_by_more_than_noise(share, kept):
    data, *_ = clusters(4, 0.25, 100, 200)
    logits = data.logits([LinearProbe(data, 0.1).fit(data.train)], data.validation)
    _, scores = data.task.calibrate(logits, data.labels[data.validation])
    assert is_within_noise(data, logits, share * scores.loss) == kept


def test_the_stacked_head_learns_from_validation_and_its_held_out_answers_do_not_flatter_it():
    data, points, labels = clusters(4, 0.2, 20, 200)
    head = LinearProbe(data, 0.1).fit(data.train)
    stacked, held_out = stack_with_lda(head, data)
    before, after = (data.task.score(each.logits(points), labels).accuracy for each in (head, stacked))
    assert after > before + 0.1
    truth = data.labels[data.validation]
    assert data.task.score(held_out, truth).accuracy == pytest.approx(after, abs=0.07)
    assert data.task.score(data.logits([stacked], data.validation), truth).accuracy > after + 0.1


def epoch_of(job, heed, blends):
    """The views of an epoch, their labels' weights, and the teacher's embeddings for them."""
    teacher, images = Teacher(job.inputs, job.teacher, None), job.inputs.images("train")
    settings, teacher.blends = TrainingSettings(batch_size=len(images), epochs=1), blends * len(images)
    batches = Batches(tf.distribute.get_strategy(), images, settings, teacher=teacher)
    views, _, weights, _, _, *lesson = next(batches.shuffled(1, 0, WIDTH, heed=heed))
    return views.numpy(), weights.numpy(), Lesson(*lesson).embedding.numpy()


def test_the_teacher_answers_the_very_blend_that_the_student_sees(job):
    views, weights, embeddings = epoch_of(job, 1, 1)
    (seen,) = open_session(job.inputs.backbone_graph).run(["embedding"], {"image": views[weights == 0]})
    mean, std = mean_and_std(job.inputs.data.read("embedding", job.inputs.data.train))
    assert len(seen)
    assert embeddings[weights == 0] == pytest.approx((seen - mean) / std, abs=1e-2)


@pytest.mark.parametrize(("heed", "blends", "share"), [(0, 1, 0), (1, 9, 0.5), (0.5, 1, 0.25), (1, 0.2, 0.2)])
def test_blends_are_as_common_as_the_teachers_weight_and_time_allow(job, heed, blends, share):
    _, weights, _ = epoch_of(job, heed, blends)
    assert np.mean(weights == 0) == pytest.approx(share, abs=share and 0.12)


def test_a_teacher_is_heeded_less_as_the_student_nears_it(job):
    teacher = Teacher(job.inputs, job.teacher, None)
    assert [teacher.heed(teacher.loss * share) for share in (3, 2, 4 / 3, 1, 0)] == pytest.approx(
        [1, 1, 0.5, 0, 0]
    )


def test_an_image_without_cached_patches_gives_no_lesson_about_them(job):
    patches = {row: np.random.default_rng(row).random((16, 3)).astype(np.float16) for row in range(10)}
    inputs = replace(job.inputs, data=replace(job.inputs.data, patches=patches))
    teacher = Teacher(inputs, job.teacher, None)
    cached, other = (teacher.lesson(row, View(), 64) for row in (9, 10))
    assert cached.patches.shape == other.patches.shape == (4, 3)
    assert (cached.has_patches, other.has_patches, other.has_logits) == (1, 0, 1)


def test_a_cropping_student_is_taught_the_patches_of_the_middle(job):
    patches = {row: np.random.default_rng(row).random((81, 3)).astype(np.float16) for row in range(10)}
    teacher = Teacher(replace(job.inputs, data=replace(job.inputs.data, patches=patches)), job.teacher, None)
    of_the_middle = teacher.lesson(3, View((1 / 9, 1 / 9, 8 / 9, 8 / 9)), 224).patches
    teacher.margin = 1
    assert teacher.lesson(3, View(), 224).patches == pytest.approx(of_the_middle, abs=1e-4)


def test_the_teacher_embeds_a_view_of_any_train_or_validation_image(job):
    data, teacher = job.inputs.data, Teacher(job.inputs, job.teacher, None)
    rows = np.array([0, data.validation[-1]])
    assert teacher.embed(rows, View()) == pytest.approx(data.read("embedding", rows), abs=2e-4)
    assert teacher.embed(rows, View(turns=1)) != pytest.approx(data.read("embedding", rows), abs=2e-4)


@pytest.mark.parametrize("seed", range(8))
def test_a_teachers_patches_follow_the_view_of_the_image(seed):
    down, across = np.mgrid[:96, :128]
    pixels = np.dstack([2 * down, across, down + across]).astype(np.uint8)
    view = View.draw(["crop", "flip", "turn"], np.random.default_rng(seed))
    seen = (
        view.of_image(Image.fromarray(pixels), Preprocessing(64)).reshape(4, 16, 4, 16, 3).mean(axis=(1, 3))
    )
    assert view.of_grid(pixels.reshape(12, 8, 16, 8, 3).mean(axis=(1, 3)), 4) == pytest.approx(seen, abs=3)


class Marks:
    """Embeds made-up images by `measure`. A class's images have a mark, which `draw` makes."""

    def __init__(self, draw, measure):
        self.labels, self._draw, self._measure = np.arange(240) % 2, draw, measure
        splits = (np.zeros((120, 1)), np.zeros((120, 1)))
        self.data = FeatureSet(
            TASKS["single-label"], 2, self.labels, np.arange(240), {"embedding": splits}, {}
        )

    def run(self, rows, preprocessing, views=()):
        def seen(at):
            pixels = np.random.default_rng(rows[at]).integers(90, 110, (32, 32, 3), np.uint8)
            self._draw(pixels, self.labels[rows[at]])
            return (views[at] if views else View()).of_image(Image.fromarray(pixels), preprocessing)[
                ..., 0
            ] / 255

        return np.array([self._measure(seen(at)) for at in range(len(rows))], np.float32)


def at_the_edge(pixels, label):
    pixels[:1, 14:18] += np.uint8(140 * label)


def left_or_right(pixels, label):
    pixels[:, 16 * label : 16 + 16 * label] += 100


def halves(image):
    return [half.mean() for half in np.split(image, 2, axis=1)]


@pytest.mark.parametrize(
    ("draw", "measure", "size", "kinds"),
    [
        (at_the_edge, lambda image: [image.max()], 32, ["flip", "turn", "colour"]),
        (left_or_right, halves, None, ["crop", "colour"]),
        (lambda *_: None, halves, 32, ["crop", "colour"]),
    ],
    ids=["a crop loses the defect", "a flip changes the class", "the probe only guesses"],
)
def test_validation_rules_out_what_would_hide_the_class(draw, measure, size, kinds):
    marks = Marks(draw, measure)
    probe = choose_size(marks, marks.data, Preprocessing(), [32, 2])
    assert size in (None, probe.preprocessing.size)
    assert choose_augmentations(marks, probe) == kinds


def points(spread, alike=False):
    """Embeddings of 600 images of ten classes. With `alike`, nothing tells the first two classes apart."""
    rng, labels = np.random.default_rng(0), np.arange(600) % 10
    values = spread * rng.normal(size=(10, 32))[labels] + rng.normal(size=(600, 32))
    if alike:
        values[labels == 0] = values[labels == 1]
    return values.astype(np.float32)


@pytest.mark.parametrize(
    ("student_middle", "teacher_whole", "teacher_middle", "cropped"),
    [
        (points(0.7), points(1), points(1), True),
        (points(0.405), points(1), points(1), False),
        (points(1, alike=True), points(1), points(1, alike=True), False),
        (points(1, alike=True), points(1, alike=True), points(1, alike=True), False),
        (points(0.7), points(1), points(0.45), False),
    ],
    ids=[
        "central subjects",
        "no clear gain",
        "a mark at the edge",
        "a mark that none sees",
        "a partial loss",
    ],
)
def test_the_edges_are_given_up_only_for_a_clear_gain_that_costs_no_class(
    student_middle, teacher_whole, teacher_middle, cropped
):
    rows = np.arange(600)
    data = FeatureSet(
        TASKS["single-label"], 10, rows % 10, rows, {"embedding": np.split(teacher_whole, [500])}, {}
    )
    whole = choose_size(SimpleNamespace(run=lambda rows, _: points(0.4)[rows]), data, Preprocessing(), [224])
    cropping = SimpleNamespace(run=lambda rows, _: student_middle[rows])
    teacher = SimpleNamespace(embed=lambda rows, _: teacher_middle[rows])
    assert gains_by_cropping(cropping, data, whole, teacher) == cropped
