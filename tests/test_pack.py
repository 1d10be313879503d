"""The class pack, from an instructor's data directory to a student's."""

import shutil
import zipfile
from dataclasses import replace

import pytest
import safetensors.torch
import timm
import torch
from loopback import serve_directory

from brainmri_lib.data.catalogue import fetch_dataset, load_cohort
from brainmri_lib.data.sources.class_pack import INDEX_NAME, write_pack
from brainmri_lib.directories import get_imagenet_weights_path
from brainmri_lib.errors import InputError
from brainmri_lib.models.backbones import load_backbone

BACKBONE = "test_resnet.r160_in1k"


@pytest.fixture
def weights():
    return timm.create_model(BACKBONE).state_dict()


@pytest.fixture
def pack_path(disc_cohort, weights, tmp_path):
    cohorts = [replace(disc_cohort, name=name) for name in ("figshare", "tcga_lgg")]
    path = tmp_path / "class pack.zip"
    write_pack(path, cohorts, {BACKBONE: safetensors.torch.save(weights)})
    return path


def list_names(directory):
    return sorted(path.name for path in directory.glob("*"))


def test_installed_pack_has_the_same_cohort_and_its_card(
    pack_path, disc_cohort, run_cli, data_directory
):
    assert not run_cli("fetch", "pack", "--from", pack_path)[0]
    cohort = load_cohort("figshare")
    assert cohort.table.equals(disc_cohort.table)
    assert (cohort.images(32) == disc_cohort.images(32)).all()
    assert (cohort.load_masks(32) == disc_cohort.load_masks(32)).all()
    assert "CC BY 4.0" in (data_directory / "figshare/CARD.md").read_text()
    assert list_names(data_directory) == ["figshare", "imagenet", "tcga_lgg"]


def test_dataset_installs_from_url_and_zip_is_removed(
    pack_path, data_directory, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_directory(pack_path.parent) as address:
        with pytest.raises(InputError, match="HTTP 404"):
            fetch_dataset("pack", f"{address}/missing.zip")
        with pytest.raises(InputError, match="not to a page about it"):
            fetch_dataset("pack", f"{address}/")
        fetch_dataset("tcga_lgg", f"{address}/class%20pack.zip?dl=1")
    assert list_names(data_directory) == ["imagenet", "tcga_lgg"]


def test_backbone_loads_weights_from_pack(pack_path, weights):
    fetch_dataset("pack", pack_path)
    loaded = load_backbone(BACKBONE, pretrained=True).state_dict()
    first_layer = "conv1.0.weight"
    assert torch.allclose(
        loaded.pop(first_layer), weights[first_layer].sum(1, keepdim=True)
    )
    assert all(torch.equal(tensor, weights[name]) for name, tensor in loaded.items())
    get_imagenet_weights_path(BACKBONE).write_text("truncated")
    with pytest.raises(InputError, match=f"{BACKBONE}.safetensors"):
        load_backbone(BACKBONE, pretrained=True)


def test_existing_files_are_not_replaced(pack_path, data_directory):
    fetch_dataset("figshare", pack_path)
    paths = [
        data_directory / "figshare/manifest.csv",
        get_imagenet_weights_path(BACKBONE),
    ]
    for path in paths:
        path.write_text("existing")
    fetch_dataset("pack", pack_path)
    assert [path.read_text() for path in paths] == ["existing", "existing"]


@pytest.mark.parametrize("name", ["kaggle253", "brats2020_slices", "my_hospital"])
def test_dataset_without_redistribution_terms_is_not_packed(
    disc_cohort, tmp_path, name
):
    with pytest.raises(InputError, match="terms"):
        write_pack(tmp_path / "class.zip", [replace(disc_cohort, name=name)], {})
    assert list_names(tmp_path) == ["discs"]


@pytest.mark.parametrize("damage", ["truncated", "corrupted"])
def test_damaged_pack_installs_no_partial_dataset(pack_path, data_directory, damage):
    contents = bytearray(pack_path.read_bytes())
    offset = (
        zipfile.ZipFile(pack_path).getinfo("figshare/images/p5-1.png").header_offset
    )
    contents[offset + 200] ^= 255
    pack_path.write_bytes(contents[:offset] if damage == "truncated" else contents)
    with pytest.raises(InputError, match=r"truncated|damaged"):
        fetch_dataset("pack", pack_path)
    assert list_names(data_directory) == []


@pytest.mark.parametrize(
    "index",
    ['{"sets": ["../out"], "weights": []}', '{"format": 2, "sets": [], "weights": []}'],
)
def test_invalid_index_is_rejected(tmp_path, index):
    with zipfile.ZipFile(tmp_path / "invalid.zip", "w") as archive:
        archive.writestr(INDEX_NAME, index)
    with pytest.raises(InputError, match="damaged, or from a later version"):
        fetch_dataset("pack", tmp_path / "invalid.zip")
    assert list_names(tmp_path) == ["data", "invalid.zip"]
    assert list_names(tmp_path / "data") == []


def test_dataset_missing_from_pack_raises(pack_path):
    with pytest.raises(InputError, match="only: figshare, tcga_lgg"):
        fetch_dataset("ixi", pack_path)


@pytest.mark.parametrize("form", ["unzipped", "unzipped/class", "nested.zip"])
def test_pack_installs_when_unzipped_or_nested(
    pack_path, tmp_path, data_directory, form
):
    shutil.unpack_archive(pack_path, tmp_path / "unzipped/class")
    shutil.make_archive(tmp_path / "nested", "zip", tmp_path / "unzipped")
    assert len(load_cohort(fetch_dataset("figshare", tmp_path / form))) == 60
    assert list_names(data_directory) == ["figshare", "imagenet"]


def test_pack_with_missing_file_is_rejected(pack_path, tmp_path, data_directory):
    shutil.unpack_archive(pack_path, tmp_path / "class")
    (tmp_path / "class/figshare/masks/p3-0.png").unlink()
    with pytest.raises(InputError, match="p3-0.png is missing"):
        fetch_dataset("pack", tmp_path / "class")
    assert list_names(data_directory) == []
