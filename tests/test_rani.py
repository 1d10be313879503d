import copy
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from brainmri_lib import load_model
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.storage import write_dataset, write_volumes
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.runs import Run
from brainmri_lib.papers import qureshi, rani
from brainmri_lib.papers.rani import pipeline as rani_pipeline
from brainmri_lib.papers.rani.network import build_alexnet3d
from brainmri_lib.papers.rani.small_convolution import SmallMapConv3d
from brainmri_lib.training import device
from brainmri_lib.training.batches import TensorBatch
from brainmri_lib.training.loop import Trainer
from brainmri_lib.training.losses import compute_cross_entropy_loss
from brainmri_lib.training.settings import TrainingSettings

SMALL_MODEL = {"size": 32, "voxel": 6, "width": 1 / 16, "epochs": 25, "patience": 25}
AFFINE = np.diag([6, 6, 6, 1])  # voxels of 6 mm


def write_textured_volumes(output_directory):
    """Write cubes with bright cells at random positions. Healthy ones have only T1."""
    rng, rows = np.random.default_rng(0), []
    bright_cell_counts = {"healthy": 5, "LGG": 25, "HGG": 140}  # of 216
    for index in range(18):
        label, patient = list(bright_cell_counts)[index % 3], f"p{index}"
        is_bright = rng.permutation(216).reshape(6, 6, 6) < bright_cell_counts[label]
        intensities = np.kron(100 + 150 * is_bright, np.ones((3, 3, 3)))
        voxels = np.pad(rng.normal(intensities, 2), 3).astype("f4")
        sequences = {"t1": voxels} | ({} if label == "healthy" else {"flair": voxels})
        files = write_volumes(output_directory, patient, sequences, AFFINE)
        rows.append(files | {"label": label, "patient": patient})
    return rows


@pytest.fixture
def volume_cohort(tmp_path):
    return read_cohort(write_dataset(tmp_path / "volumes", write_textured_volumes))


@pytest.mark.parametrize("shape", [(1, 8, 8, 4), (4, 48, 48, 48), (1, 1, 64, 64)])
@pytest.mark.parametrize("convolution_count", [5, 8])
def test_network_has_layer_counts_of_paper(shape, convolution_count):
    network = build_alexnet3d(shape, 3, 1 / 16, convolution_count)
    layer_types = [type(layer) for layer in network]
    counted_types = (SmallMapConv3d, nn.MaxPool3d, nn.Linear, nn.Dropout)
    assert list(map(layer_types.count, counted_types)) == [convolution_count, 3, 3, 2]
    assert network(torch.rand(2, *shape)).shape == (2, 3)


@pytest.mark.parametrize(
    "shape", [(2, 2, 1), (1, 1, 1), (2, 1, 3), (8, 1, 1), (3, 3, 3)]
)
@pytest.mark.parametrize("kernel_size", [(3, 3, 3), (3, 1, 5)])
@pytest.mark.parametrize("stride", [1, 2])
def test_small_map_convolution_equals_torch(shape, kernel_size, stride):
    torch.manual_seed(0)
    layer = SmallMapConv3d(3, 5, kernel_size, stride, [k // 2 for k in kernel_size])
    inputs = torch.randn(4, 3, *shape, requires_grad=True)
    actual, expected = layer(inputs), nn.Conv3d.forward(layer, inputs)
    torch.testing.assert_close(actual, expected)
    variables, output_gradient = (inputs, *layer.parameters()), torch.randn_like(actual)
    torch.testing.assert_close(
        torch.autograd.grad(actual, variables, output_gradient),
        torch.autograd.grad(expected, variables, output_gradient),
    )


def test_bfloat16_training_on_cpu_runs_3d_convolutions_in_float32(monkeypatch):
    monkeypatch.setenv("BRAINMRI_DEVICE", "cpu")
    # Without this, a CPU that lacks the instructions would train in float32 anyway.
    monkeypatch.setattr(device, "has_bfloat16_instructions", lambda: True)
    torch.manual_seed(0)
    network = build_alexnet3d((1, 8, 8, 4), 3, 1 / 8, dropout=0)
    batch = TensorBatch(torch.rand(64, 1, 8, 8, 4), torch.zeros(64, dtype=torch.long))
    reference = copy.deepcopy(network)
    F.cross_entropy(reference(batch.images), batch.labels).backward()

    output_dtypes = set()

    def record_output_dtype(layer, inputs, output):
        if layer.training:
            output_dtypes.add((type(layer), output.dtype))

    for layer in network:
        if isinstance(layer, nn.Conv3d | nn.Linear):
            layer.register_forward_hook(record_output_dtype)
    settings = TrainingSettings(
        epochs=1, batch_size=64, learning_rate=1e-3, augment=False
    )
    Trainer(network, compute_cross_entropy_loss, batch, settings).fit(batch)

    assert output_dtypes == {
        (SmallMapConv3d, torch.float32),
        (nn.Linear, torch.bfloat16),
    }
    parameter_pairs = zip(network.parameters(), reference.parameters(), strict=True)
    for actual, expected in parameter_pairs:
        assert (actual.grad - expected.grad).norm() < 0.1 * expected.grad.norm()


@pytest.mark.parametrize(
    ("task", "feed", "sequence_count"),
    [(None, "scaled", 1), ("grading", "counts", 2), ("grading", "wireframe", 2)],
)
def test_pipeline_classifies_textures_from_complete_sequences(
    volume_cohort, task, feed, sequence_count
):
    changes = SMALL_MODEL | {"feed": feed}
    run = Run(rani.CLASSIFICATION, volume_cohort, task=task, changes=changes)
    assert len(set(run.cohort.patients)) == len(run.cohort)  # none was merged
    _, record = run.fit_fold(1)
    predictions = record.predictions
    assert record.info.folds[0].details["contrasts"] == sequence_count
    assert predictions["label"].nunique() == (2 if task else 3)
    for column in ("predicted", "predicted_logistic"):
        assert predictions[column].equals(predictions["label"])


@pytest.mark.parametrize("feed", ["counts", "column", "scaled", "wireframe"])
@pytest.mark.parametrize(
    ("cohort_name", "task"), [("disc_cohort", None), ("volume_cohort", "grading")]
)
def test_saved_model_reproduces_predictions(request, tmp_path, cohort_name, task, feed):
    cohort = request.getfixturevalue(cohort_name)
    changes = SMALL_MODEL | {"feed": feed, "epochs": 1, "threshold": 16}
    run = Run(rani.CLASSIFICATION, cohort, task=task, changes=changes)
    pipeline, record = run.fit_fold(1)
    run.save_model(pipeline, record, tmp_path / "model.safetensors")
    model, test = load_model(tmp_path / "model.safetensors"), run.split(1).test
    assert model.info.omitted_attributes == {}

    columns = model.predict(test).columns
    variant_names = {"predicted_turn_1", "predicted_turn_2", "predicted_logistic"}
    assert variant_names < set(columns)
    for name, values in columns.items():
        assert values.tolist() == record.predictions[name].tolist()

    main_columns = model.predict(test, include_variants=False).columns
    assert set(main_columns) == set(columns) - variant_names
    for label in test.classes:
        expected = columns[f"score_{label}"]
        assert main_columns[f"score_{label}"] == pytest.approx(expected, abs=1e-4)


def test_blank_volume_receives_finite_scores(volume_cohort):
    changes = SMALL_MODEL | {"epochs": 1, "threshold": 16}
    pipeline, _ = Run(rani.CLASSIFICATION, volume_cohort, changes=changes).fit_fold(1)
    blank = nibabel.Nifti1Image(np.zeros((24, 24, 24), "f4"), AFFINE)
    blank.to_filename(volume_cohort.get_paths()[0])
    cohort = replace(volume_cohort, table=volume_cohort[:1].table[["id", "image"]])
    (score,) = pipeline.predict(cohort).columns["score_healthy"]
    assert np.isfinite(score)


def test_prediction_is_independent_of_other_images_in_batch(disc_cohort):
    run = Run(rani.CLASSIFICATION, disc_cohort, changes=SMALL_MODEL | {"epochs": 2})
    pipeline, record = run.fit_fold(1)
    columns = pipeline.predict(run.split(1).test[[5]].drop_annotations()).columns
    expected = record.predictions["score_large"][5]
    assert columns["score_large"] == pytest.approx(expected, abs=1e-4)


def test_folds_denoise_each_image_once(disc_cohort, monkeypatch):
    denoised_images = []

    def denoise_and_record(image):
        denoised_images.append(image.tobytes())
        return rani.denoise_and_stretch(image)

    monkeypatch.setattr(rani_pipeline, "denoise_and_stretch", denoise_and_record)
    changes = SMALL_MODEL | {"epochs": 1, "threshold": 16}
    run = Run(rani.CLASSIFICATION, disc_cohort, changes=changes)
    first, _, repeated = (run.fit_fold(fold)[1].predictions for fold in (1, 2, 1))
    assert len(denoised_images) == len(set(denoised_images)) == len(disc_cohort)
    assert repeated.equals(first)


def test_rotate_before_split_only_moves_samples_between_training_and_validation(
    disc_cohort, monkeypatch
):
    def list_samples(rotate_before_split):
        def record_datasets(trainer, validation, checkpoints):
            datasets.extend([trainer.training_set, validation])

        datasets = []
        monkeypatch.setattr(Trainer, "fit", record_datasets)
        changes = SMALL_MODEL | {"feed": "wireframe", "threshold": 0}
        changes["rotate_before_split"] = rotate_before_split
        Run(rani.CLASSIFICATION, disc_cohort, changes=changes).fit_fold(1)
        return [
            {(x.numpy().tobytes(), int(y)) for x, y in zip(*data[:2], strict=True)}
            for data in datasets
        ]

    train, validation = list_samples(False)
    mixed_train, mixed_validation = list_samples(True)
    assert mixed_train | mixed_validation == train | validation
    assert len(mixed_validation) == len(validation)
    assert mixed_validation & train


def test_published_protocol_tests_each_of_ten_folds_once(disc_cohort):
    run = Run(rani.CLASSIFICATION, disc_cohort, "published", "course")
    test_sets = [run.split(fold).test for fold in run.folds]
    assert [len(test) for test in test_sets] == [6] * 10
    assert len({id_ for test in test_sets for id_ in test.table["id"]}) == 60
    with pytest.raises(InputError, match="no fold 10. Choose one from 1 to 5"):
        Run(rani.CLASSIFICATION, disc_cohort).split(10)


def test_2d_experiment_rejects_volumes(volume_cohort):
    with pytest.raises(InputError, match="qureshi takes 2D images"):
        Run(qureshi.CLASSIFICATION, volume_cohort)


def test_grading_task_rejects_cohort_without_grades(disc_cohort):
    with pytest.raises(InputError, match="needs the labels HGG and LGG"):
        Run(rani.CLASSIFICATION, disc_cohort, task="grading")


def test_unregistered_sequence_is_rejected(volume_cohort):
    flair = nibabel.load(volume_cohort.get_paths("flair")[1])
    shifted_affine = nibabel.affines.from_matvec(6 * np.eye(3), [900, 0, 0])
    shifted = nibabel.Nifti1Image(flair.get_fdata(), shifted_affine)
    shifted.to_filename(flair.get_filename())
    run = Run(rani.CLASSIFICATION, volume_cohort, task="grading", changes=SMALL_MODEL)
    with pytest.raises(InputError, match="p1.flair.nii.gz does not overlap"):
        run.fit_fold(1)
