"""NIfTI files as scanners and tools save them, and the IXI importer."""

import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nibabel
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform
from scipy.spatial.transform import Rotation

from brainmri_lib.data.catalogue import fetch_dataset, load_cohort
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.practice.patient import Patient
from brainmri_lib.data.readers import read_head_scan, read_volume
from brainmri_lib.data.sources import ixi
from brainmri_lib.data.storage import write_dataset, write_volumes
from brainmri_lib.errors import InputError
from brainmri_lib.evaluation.overlap import compute_dice
from brainmri_lib.papers.rani.resampling import resample_to_cube

AFFINE = np.diag([4.0, 4, 4, 1])


def make_cuboid():
    voxels = np.zeros((30, 36, 28), np.int16)
    voxels[4:25, 5:30, 6:21] = np.random.default_rng(0).integers(50, 99, (21, 25, 15))
    return voxels


def save_volume(volume, directory):
    volume.to_filename(directory / "scan.nii.gz")
    return directory / "scan.nii.gz"


def reorient_volume(volume, axis_codes):
    return volume.as_reoriented(
        ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(axis_codes))
    )


@pytest.mark.parametrize(
    "make_volume",
    [
        lambda voxels: reorient_volume(nibabel.Nifti1Image(voxels, AFFINE), "LPS"),
        lambda voxels: reorient_volume(nibabel.Nifti1Image(voxels, AFFINE), "PSR"),
        lambda voxels: nibabel.Nifti2Image(voxels, AFFINE),
        lambda voxels: nibabel.Nifti1Image(voxels[..., None], AFFINE),
        lambda voxels: nibabel.Nifti1Image(np.where(voxels, voxels, np.nan), AFFINE),
        lambda voxels: nibabel.Nifti1Image(
            np.pad(voxels, [(9, 0), (0, 4), (2, 2)]), AFFINE
        ),
    ],
    ids=["LPS", "PSR", "NIfTI-2", "4D", "NaN outside", "padded"],
)
def test_resampled_cube_is_independent_of_storage_format(tmp_path, make_volume):
    path = save_volume(make_volume(make_cuboid()), tmp_path)
    cube = resample_to_cube([read_head_scan(path)], voxel_spacing=4)[0]
    assert cube.shape == (48, 48, 48)
    assert cube[14:35, 12:37, 17:32] == pytest.approx(make_cuboid()[4:25, 5:30, 6:21])
    assert cube.sum() == pytest.approx(make_cuboid().sum())


def test_oblique_scan_is_resampled_to_scanner_axes():
    oblique_affine = AFFINE.copy()
    oblique_affine[:3, :3] = 4 * Rotation.from_euler("z", 30, degrees=True).as_matrix()
    rod = np.zeros((41, 41, 41), np.float32)
    rod[2:39, 19:22, 19:22] = 1
    x, y, _ = np.nonzero(
        resample_to_cube([nibabel.Nifti1Image(rod, oblique_affine)], 4)[0] > 0.5
    )
    assert np.degrees(np.arctan(np.polyfit(x, y, 1)[0])) == pytest.approx(30, abs=2)


@pytest.mark.parametrize(
    ("volume", "message"),
    [
        (
            nibabel.Nifti1Image(np.stack([make_cuboid()] * 2, -1), AFFINE),
            "one 3D volume",
        ),
        (nibabel.Nifti1Image(make_cuboid(), None), "does not store the orientation"),
        (nibabel.Nifti1Image(make_cuboid(), np.diag([0.004] * 3 + [1])), "voxel size"),
        (nibabel.Nifti1Image(0 * make_cuboid(), AFFINE), "blank"),
        (nibabel.Nifti1Image(make_cuboid() - 50, AFFINE), "standardising"),
    ],
)
def test_invalid_head_scan_is_rejected(tmp_path, volume, message):
    with pytest.raises(InputError, match=f"scan.nii.gz.*{message}"):
        read_head_scan(save_volume(volume, tmp_path))


def test_volume_manifest_may_lack_patients_but_not_include_slices(tmp_path):
    save_volume(nibabel.Nifti1Image(make_cuboid(), AFFINE), tmp_path)
    (tmp_path / "a.png").touch()
    (tmp_path / "manifest.csv").write_text("image,label\nscan.nii.gz,a")
    assert not read_cohort(tmp_path).has_patient_ids
    (tmp_path / "manifest.csv").write_text("image,label\nscan.nii.gz,a\na.png,b")
    with pytest.raises(InputError, match="row 3.*mixes volumes"):
        read_cohort(tmp_path)


@pytest.fixture(scope="module")
def ixi_download(tmp_path_factory):
    """A synthetic head with its skull, stored as IXI stores one, and a failed scan."""
    directory = tmp_path_factory.mktemp("ixi")
    scans, affine = Patient("healthy", seed=1).simulate_volumes(skull=True)
    head = reorient_volume(nibabel.Nifti1Image(scans["t1"], affine), "PSR")
    head.to_filename(directory / "IXI002-Guys-0828-T1.nii.gz")
    nibabel.Nifti1Image(make_cuboid(), AFFINE).to_filename(
        directory / "IXI3-HH-1-T1.nii.gz"
    )
    archive_path = tmp_path_factory.mktemp("tar") / ixi.ARCHIVE_NAME
    with tarfile.open(archive_path, "w") as archive:
        archive.add(directory, ".")
    return directory, archive_path


@pytest.mark.parametrize("source_index", [0, 1], ids=["directory", "tar"])
def test_ixi_import_strips_skull_and_skips_failed_scans(
    ixi_download, caplog, source_index
):
    cohort = read_cohort(fetch_dataset("ixi", ixi_download[source_index]))
    rows = cohort.table[["id", "label", "patient", "site"]].to_numpy().tolist()
    assert rows == [["IXI002", "healthy", "IXI002", "IXI-Guys"]]
    assert "Skipped IXI3" in caplog.text
    scans, affine = Patient("healthy", seed=1).simulate_volumes()
    volumes = [
        read_volume(cohort.get_paths()[0]),
        nibabel.Nifti1Image(scans["t1"], affine),
    ]
    assert (
        compute_dice(
            *(resample_to_cube(volumes, voxel_spacing=4) > 0).reshape(2, 48, -1)
        )
        > 0.9
    )


@pytest.fixture
def served_archive_path(ixi_download, monkeypatch):
    """Serve the archive from a loopback server, instead of IXI's."""
    handler = partial(SimpleHTTPRequestHandler, directory=ixi_download[1].parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{ixi.ARCHIVE_NAME}"
        monkeypatch.setattr(ixi, "ARCHIVE_URL", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield ixi_download[1]
        server.shutdown()


def test_ixi_download_verifies_md5(served_archive_path, monkeypatch):
    with pytest.raises(InputError, match="wrong hash.*--from"):
        fetch_dataset("ixi")
    digest = hashlib.md5(served_archive_path.read_bytes()).hexdigest()
    monkeypatch.setattr(ixi, "ARCHIVE_HASH", f"md5:{digest}")
    assert len(load_cohort("ixi")) == 1


def test_truncated_archive_raises(ixi_download, tmp_path):
    (tmp_path / "truncated.tar").write_bytes(ixi_download[1].read_bytes()[:90_000])
    with pytest.raises(InputError, match="truncated.tar is not a complete tar"):
        fetch_dataset("ixi", tmp_path / "truncated.tar")


def test_volumes_dataset_joins_brats_and_ixi_on_their_shared_sequence(
    ixi_download, data_directory
):
    def write_brats(output_directory):
        files = write_volumes(
            output_directory, "B", {"t1": make_cuboid(), "t2": make_cuboid()}, AFFINE
        )
        return [files | {"label": "HGG", "patient": "B"}]

    with pytest.raises(InputError, match="brainmri fetch ixi"):
        fetch_dataset("volumes")
    fetch_dataset("ixi", ixi_download[0])
    write_dataset(data_directory / "brats2019_volumes", write_brats)
    cohort = load_cohort("volumes")
    assert (cohort.classes, cohort.sequences) == (["HGG", "healthy"], ["image"])
    assert cohort[:1].sequences == ["image", "t2"]
    assert cohort.verify() != cohort[:1].verify()
