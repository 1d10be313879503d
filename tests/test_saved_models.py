"""A user's pipeline is saved and loaded with no code of its own, and with no pickle."""

import json
import pickle
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import skops.io
import torch
from safetensors.numpy import save_file
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from thumbnails import THUMBNAILS, Thumbnails
from torch import nn
from torchvision import transforms

from brainmri_lib import (
    BasePipeline,
    Experiment,
    InputError,
    Predictions,
    Record,
    Run,
    compare_records,
    get_experiment,
    load_model,
    predict,
)
from brainmri_lib.evaluation import build_class_columns, load_experiment_file
from brainmri_lib.evaluation.saving.decoder import StateDecoder
from brainmri_lib.evaluation.saving.encoder import StateEncoder
from brainmri_lib.evaluation.saving.model_file import read_model_file
from brainmri_lib.evaluation.saving.trusted_names import UntrustedNameError
from brainmri_lib.models import load_backbone
from brainmri_lib.prediction import evaluate_model

EXPERIMENT_SOURCE = """
from __future__ import annotations

import numpy as np
import torch
from torch import nn

from brainmri_lib import BasePipeline, Experiment, Predictions
from brainmri_lib.evaluation import build_class_columns
from brainmri_lib.training import run_inference


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 1))

    def forward(self, images):
        return self.layers(images)


class MyPipeline(BasePipeline):
    def fit(self, train, validation, checkpoints=None):
        self.classes, self.network = train.classes, Network()
        return self

    def predict(self, cohort):
        logits = run_inference(self.network, cohort.images(8))
        return Predictions(build_class_columns(logits, self.classes))


EXPERIMENT = Experiment("mine", MyPipeline)
"""


class CustomNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(1, 1, 3, padding=1), nn.BatchNorm2d(1)
        self.activation, self.scale = torch.relu, nn.Parameter(torch.rand(1))

    def forward(self, images):
        return self.activation(self.norm(self.convolution(images))) * self.scale


def copy_through_json(value):
    encoder = StateEncoder()
    return StateDecoder(encoder.arrays).decode(
        json.loads(json.dumps(encoder.encode(value)))
    )


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 3, 0.1, float("inf"), "é"],
        {1: (2, {3}), "type": {"nested": []}},
        np.array([["glioma", "007"]]),
        np.array(["a", None], dtype=object),
        np.arange(6, dtype=np.float16).reshape(2, 3).T,
        np.empty((0, 3), bool),
        np.float32(0.1),
        np.str_("glioma"),
    ],
    ids=repr,
)
def test_value_survives_encoding(value):
    copy = copy_through_json(value)
    np.testing.assert_equal(copy, value)
    assert type(copy) is type(value)
    assert getattr(copy, "dtype", None) == getattr(value, "dtype", None)


@pytest.mark.parametrize(
    "build_network",
    [
        CustomNetwork,
        lambda: nn.Sequential(nn.Flatten(2), nn.LSTM(1024, 3)),
        lambda: load_backbone("test_resnet", pretrained=False),
        lambda: load_backbone("mobilenetv2_050", pretrained=False),
        lambda: load_backbone("test_convnext", pretrained=False),
    ],
)
def test_network_survives_encoding_without_its_constructor(build_network):
    network, images = build_network(), torch.rand(2, 1, 32, 32)
    network(images)  # updates the statistics of batch normalisation
    copy = copy_through_json(network.eval())
    torch.testing.assert_close(copy(images), network(images), rtol=0, atol=0)


def test_each_fold_has_a_model_that_reproduces_its_predictions(
    disc_cohort, tmp_path, monkeypatch
):
    record = Run(THUMBNAILS, disc_cohort, profile="course").cross_validate(tmp_path)
    for name in ("loads", "load", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    for fold, expected in record.predictions.groupby("fold"):
        model = load_model(str(tmp_path), fold, THUMBNAILS)
        outputs = model.predict(disc_cohort.select_ids(expected["id"]))
        assert list(outputs.columns["predicted"]) == list(expected["predicted"])
        assert model.info.origin["fold"] == fold
    assert load_model(tmp_path, experiment=THUMBNAILS).info.origin["fold"] == 1
    with pytest.raises(
        InputError, match=r"no model of fold 6. It has: \[1, 2, 3, 4, 5"
    ):
        load_model(tmp_path, 6)


def test_model_file_holds_no_patient_id_or_path(disc_cohort, tmp_path):
    table = disc_cohort.table.assign(patient="secret" + disc_cohort.table["patient"])
    Run(THUMBNAILS, replace(disc_cohort, table=table)).cross_validate(tmp_path / "run")
    contents = (tmp_path / "run/fold-1.safetensors").read_bytes()
    assert b"secret" not in contents
    assert bytes(tmp_path) not in contents


def test_unsupported_attribute_costs_no_record(disc_cohort, tmp_path, caplog):
    class Thresholding(BasePipeline):
        def __init__(self, settings, seed):
            super().__init__(settings, seed)
            self.scale = lambda values: values / 255
            self.classify = lambda values: np.full(len(values), "small")

        def fit(self, train, validation, checkpoints=None):
            self.classify = lambda values: np.where(values > 0.27, "large", "small")

        def predict(self, cohort):
            means = self.scale(cohort.images(8).mean(axis=(1, 2)))
            return Predictions({"predicted": self.classify(means)})

    experiment = Experiment("thresholding", Thresholding)
    Run(experiment, disc_cohort).cross_validate(tmp_path)
    assert len(Record.load(tmp_path).predictions) == 12
    assert "omits the attribute classify" in caplog.text
    assert "scale" not in caplog.text
    with pytest.raises(InputError, match="attribute classify was not saved"):
        load_model(tmp_path, experiment=experiment)


def test_networks_are_rebuilt_by_the_pipeline(disc_cohort, tmp_path):
    class Linear(BasePipeline):
        def build_networks(self):
            self.networks = {"main": nn.Linear(64, len(self.classes))}

        def fit(self, train, validation, checkpoints=None):
            self.classes = train.classes
            self.build_networks()

        def predict(self, cohort):
            features = torch.tensor(cohort.images(8) / 255).float().flatten(1)
            logits = self.networks["main"](features).detach().numpy()
            return Predictions(build_class_columns(logits, self.classes))

    run = Run(Experiment("linear", Linear), disc_cohort)
    expected = run.cross_validate(tmp_path).predictions
    model = load_model(tmp_path, experiment=run.experiment)
    columns = model.predict(run.split(1).test).columns
    np.testing.assert_allclose(columns["score_large"], expected["score_large"], 1e-4)
    state = read_model_file(tmp_path / "fold-1.safetensors").metadata["state"]
    assert "torch.nn" not in state


@pytest.mark.parametrize(
    "name",
    [
        "os:system",
        "builtins:eval",
        "torch.nn.modules.module:torch.load",
        "timm.models._helpers:load_state_dict",
        "brainmri_lib.atomic:write_atomically",
        "brainmri_lib.__main__:main",
        f"{__name__}:subprocess.run",
    ],
)
def test_untrusted_name_is_refused(name):
    with pytest.raises(UntrustedNameError):
        StateDecoder({}).decode({"type": "definition", "name": name})


def test_estimator_with_untrusted_function_is_refused(monkeypatch):
    encoder = StateEncoder()
    with monkeypatch.context() as patch:  # as another program would write it
        patch.setattr(skops.io, "get_untrusted_types", lambda data: [])
        node = encoder.encode(FunctionTransformer(np.load))
    with pytest.raises(UntrustedNameError, match="numpy.*load"):
        StateDecoder(encoder.arrays).decode(node)


def test_damaged_model_names_its_file(disc_cohort, tmp_path):
    Run(THUMBNAILS, disc_cohort).cross_validate(tmp_path)
    path = tmp_path / "fold-1.safetensors"
    metadata = read_model_file(path).metadata
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="fold-1.safetensors is not a model file"):
        load_model(path, experiment=THUMBNAILS)
    save_file({}, path, metadata)
    with pytest.raises(InputError, match="fold-1.safetensors is damaged"):
        load_model(path, experiment=THUMBNAILS)
    path.unlink()
    with pytest.raises(InputError, match="holds no model file"):
        load_model(tmp_path)


def test_model_of_another_experiment_is_refused(disc_cohort, tmp_path):
    Run(THUMBNAILS, disc_cohort).cross_validate(tmp_path)
    with pytest.raises(InputError, match="'thumbnails' is not registered"):
        load_model(tmp_path)
    with pytest.raises(InputError, match="'thumbnails', not 'other'"):
        load_model(tmp_path, experiment=Experiment("other", Thumbnails))


def test_experiment_file_runs_and_its_model_loads_in_a_new_process(
    run_cli, disc_cohort, tmp_path
):
    source_path, run_directory = tmp_path / "my_model.py", tmp_path / "run"
    source_path.write_text(EXPERIMENT_SOURCE)
    status, output = run_cli(
        "run", source_path, "--data", disc_cohort.root, "--out", run_directory
    )
    assert (status, "mine" in output) == (0, True)
    expected = Record.load(run_directory).predictions
    script = (
        "import sys; from brainmri_lib import load_cohort, load_model\n"
        "cohort = load_cohort(sys.argv[2]).select_ids(sys.argv[3:])\n"
        "print(*load_model(sys.argv[1]).predict(cohort).columns['score_large'])"
    )
    arguments = [run_directory, disc_cohort.root, *expected["id"]]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments])
    scores = np.array(printed.split(), float)
    np.testing.assert_allclose(scores, expected["score_large"], rtol=1e-4)

    # A file that this user has not run is executed only when it is named.
    source_path.write_text(EXPERIMENT_SOURCE + "\n# edited")
    with pytest.raises(InputError, match="--experiment FILE.py"):
        load_model(run_directory)
    assert load_model(run_directory, experiment=source_path).info.experiment == "mine"


@pytest.mark.parametrize(
    ("source", "message"),
    [(None, "does not exist"), ("value = 1", "defines 0 experiments")],
)
def test_invalid_experiment_file_is_reported(run_cli, tmp_path, source, message):
    if source:
        (tmp_path / "model.py").write_text(source)
    status, _ = run_cli(
        "run", tmp_path / "model.py", "--data", "practice", "--out", tmp_path / "run"
    )
    assert message in status


def make_scaler(scale):
    return lambda values: values * scale


class MeanThreshold(BasePipeline):
    """Classifies by mean intensity. A subclass decides where the scale is kept."""

    def predict(self, cohort):
        means = self.scale_values(cohort.images(8).mean(axis=(1, 2)))
        return Predictions({"predicted": np.where(means > 0.27, "large", "small")})


class ScaleInDetails(MeanThreshold):
    def fit(self, train, validation, checkpoints=None):
        self.details = {"scale": np.float32(1 / 255), "best": np.argmax([1, 2])}
        self.history = [{"epoch": 1, "loss": 0.5}]

    def scale_values(self, values):
        return values * self.details.get("scale", 1)


class ScaleInConstructor(MeanThreshold):
    def __init__(self, settings, seed):
        super().__init__(settings, seed)
        self.transform = transforms.Compose([transforms.Normalize([0], [255])])

    def fit(self, train, validation, checkpoints=None):
        self.patients, self.paths = train.patients, list(map(str, train.get_paths()))

    def scale_values(self, values):
        return self.transform(torch.tensor(values)[None, None]).numpy().ravel()


class ScaleInClosure(MeanThreshold):
    def __init__(self, settings, seed):
        super().__init__(settings, seed)
        self.scale_values = make_scaler(1)

    def fit(self, train, validation, checkpoints=None):
        self.scale_values = make_scaler(1 / 255)


class ScaleWithClassDefault(MeanThreshold):
    scaler = None

    def fit(self, train, validation, checkpoints=None):
        self.scaler = make_scaler(1 / 255)

    def scale_values(self, values):
        return self.scaler(values) if self.scaler else values


@pytest.mark.parametrize("pipeline_class", [ScaleInDetails, ScaleInConstructor])
def test_state_outside_plain_attributes_is_restored(
    disc_cohort, tmp_path, pipeline_class
):
    run = Run(Experiment("scaling", pipeline_class), disc_cohort)
    run.cross_validate(tmp_path / "run")
    model, test = load_model(tmp_path / "run", 1, run.experiment), run.split(1).test
    assert list(model.predict(test).columns["predicted"]) == list(test.labels)
    assert list(Record.load(tmp_path / "run").predictions["label"]) == list(test.labels)
    state = read_model_file(tmp_path / "run/fold-1.safetensors").metadata["state"]
    assert ".png" not in state
    assert "p11" not in state


@pytest.mark.parametrize("pipeline_class", [ScaleInClosure, ScaleWithClassDefault])
def test_model_that_would_predict_differently_is_refused(
    disc_cohort, tmp_path, caplog, pipeline_class
):
    experiment = Experiment("scaling", pipeline_class)
    Run(experiment, disc_cohort).cross_validate(tmp_path)
    assert "The saved model cannot be used" in caplog.text
    with pytest.raises(InputError, match="its predictions differ"):
        load_model(tmp_path, experiment=experiment)


def test_feature_selector_survives_encoding():
    features, labels = np.random.default_rng(0).random((20, 6)), np.arange(20) % 2
    estimator = make_pipeline(SelectKBest(k=2), LogisticRegression())
    copy = copy_through_json(estimator.fit(features, labels))
    assert (copy.predict_proba(features) == estimator.predict_proba(features)).all()


def test_variant_of_registered_experiment_needs_its_code(disc_cohort, tmp_path):
    registered = get_experiment("baselines")
    variant = replace(registered, pipeline=ScaleInDetails)
    Run(variant, disc_cohort).cross_validate(tmp_path)
    with pytest.raises(InputError, match="not registered"):
        load_model(tmp_path)
    with pytest.raises(InputError, match="its pipeline is ScaleInDetails"):
        load_model(tmp_path, experiment=registered)
    assert type(load_model(tmp_path, experiment=variant).pipeline) is ScaleInDetails


def test_stored_attribute_cannot_replace_method():
    node = {"type": "attributes", "networks": {}, "omitted": []}
    with pytest.raises(ValueError, match="predict would replace a method"):
        StateDecoder({}).decode(
            node | {"attributes": {"predict": 1}}, ScaleInDetails(None)
        )


def test_each_experiment_file_loads_its_own_sibling_module(
    disc_cohort, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = EXPERIMENT_SOURCE.replace("import torch", "from scaling import SCALE")
    source = source.replace("self.layers(images)", "self.layers(images) * SCALE")
    records = {}
    for name, scale in {"first": 1, "second": -1.0}.items():
        (directory := tmp_path / name).mkdir()
        (directory / "model.py").write_text(source)
        (directory / "scaling.py").write_text(f"SCALE = {scale}")
        run = Run(load_experiment_file(directory / "model.py"), disc_cohort)
        records[name] = run.cross_validate(directory / "run")
    for name, record in records.items():
        outputs = load_model(tmp_path / name / "run").predict(run.split(1).test)
        expected = record.predictions["score_large"]
        np.testing.assert_allclose(outputs.columns["score_large"], expected, 1e-4)

    (tmp_path / "first/scaling.py").write_text("SCALE = 100")
    with pytest.raises(InputError, match="--experiment"):
        load_model(tmp_path / "first/run")
    load_model(tmp_path / "first/run", experiment=tmp_path / "first/model.py")
    assert "has changed since the model was trained" in caplog.text


def test_model_trained_by_script_loads_from_its_file(disc_cohort, tmp_path):
    (path := tmp_path / "script.py").write_text(
        EXPERIMENT_SOURCE
        + "if __name__ == '__main__':\n"
        + "    from brainmri_lib import Run\n"
        + "    Run(EXPERIMENT, cohort).cross_validate(directory)"
    )
    variables = {"cohort": disc_cohort, "directory": tmp_path / "run"}
    runpy.run_path(str(path), variables, "__main__")
    model = load_model(tmp_path / "run", experiment=path)
    assert type(model.pipeline.network).__name__ == "Network"


def test_home_directory_is_expanded(disc_cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run = Run(THUMBNAILS, disc_cohort)
    run.cross_validate("~/run")
    model = load_model("~/run", experiment=THUMBNAILS)
    evaluate_model(model, run.split(1).test, "~/external")
    predict(disc_cohort.get_paths()[0], "~/predictions", model=model)
    Record.load("~/external").save("~/copy")
    assert compare_records(["~/external", "~/copy"])
    assert (tmp_path / "predictions/predictions.csv").exists()
    assert not (tmp_path / "~").exists()
