"""Fetching Figshare from a loopback server, with files in MATLAB's v7.3 layout."""

import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pytest

from brainmri_lib.data.catalogue import fetch_dataset, is_fetched, load_cohort
from brainmri_lib.data.formats.matlab import remove_scan_letter
from brainmri_lib.data.layouts import read_cohort
from brainmri_lib.data.sources import figshare
from brainmri_lib.errors import InputError

SLICES = {1: (1, "100360", 512), 2: (2, "MR040240", 512), 3: (2, "MR040240B", 256)}


def write_mat(path, fields):
    """Write HDF5 after a 512-byte text header, with every array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in fields.items():
            file[name] = np.atleast_2d(value).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def make_slice(number, size):
    image = np.random.default_rng(number).integers(20, 3000, (size, size), np.int16)
    mask = np.zeros((size, size), np.uint8)
    mask[11:40, 101:200] = 1
    return image, mask


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    directory = tmp_path / "source_directory"
    directory.mkdir()
    for number, (label, patient_id, size) in SLICES.items():
        image, mask = make_slice(number, size)
        fields = {
            "cjdata/label": float(label),
            "cjdata/PID": np.array(
                [ord(character) for character in patient_id], np.uint16
            ),
            "cjdata/image": image,
            "cjdata/tumorMask": mask,
            "cjdata/tumorBorder": np.arange(8.0),
        }
        write_mat(tmp_path / "slice.mat", fields)
        with zipfile.ZipFile(directory / f"part{min(number, 2)}.zip", "a") as archive:
            archive.write(tmp_path / "slice.mat", f"{number}.mat")
    write_mat(directory / "cvind.mat", {"cvind": np.array([[5.0], [1.0], [3.0]])})
    files = {
        name: (name, hashlib.sha256((directory / name).read_bytes()).hexdigest())
        for name in ("part1.zip", "part2.zip", "cvind.mat")
    }
    monkeypatch.setattr(figshare, "FILES", files)
    return directory


@pytest.fixture
def server(source_directory, monkeypatch):
    """Serve the source files. Each entry of `faults` affects one part2.zip response."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/")
            http_server.requested_names.append(name)
            fault = (
                http_server.faults.pop()
                if name == "part2.zip" and http_server.faults
                else None
            )
            status = fault if isinstance(fault, int) else 200
            body = (source_directory / name).read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(
                {"truncated": body[:999], "corrupted": body[::-1]}.get(fault, body)
            )

        def log_message(self, *_):
            pass

    http_server = HTTPServer(("127.0.0.1", 0), Handler)
    http_server.faults, http_server.requested_names = [], []
    threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(
        figshare, "BASE_URL", f"http://127.0.0.1:{http_server.server_port}"
    )
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield http_server
    http_server.shutdown()
    http_server.server_close()


def test_first_load_downloads_and_converts_dataset(server, data_directory):
    cohort = load_cohort("figshare")
    columns = ["id", "label", "patient", "published_id", "official_fold"]
    assert cohort.table[columns].to_numpy().tolist() == [
        ["1", "meningioma", "100360", "100360", "5"],
        ["2", "glioma", "MR040240", "MR040240", "1"],
        ["3", "glioma", "MR040240", "MR040240B", "3"],
    ]
    assert [path.name for path in data_directory.iterdir()] == ["figshare"]
    load_cohort("figshare")
    assert len(server.requested_names) == 3


def test_pixels_match_reference_conversion(source_directory):
    cohort = read_cohort(fetch_dataset("figshare", source_directory))
    for index, (number, (_, _, size)) in enumerate(SLICES.items()):
        image, mask = make_slice(number, size)
        block_shape = (256, size // 256) * 2
        scaled = (image - image.min()) / np.ptp(image) * 255
        expected = scaled.reshape(block_shape).mean(axis=(1, 3))
        assert np.abs(cohort.images(256)[index] - expected).max() <= 1
        expected_mask = mask.reshape(block_shape).mean(axis=(1, 3)) >= 0.5
        assert (cohort.load_masks(256)[index] == expected_mask).all()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (202, "empty HTTP 202"),
        (403, "refused with HTTP 403"),
        ("truncated", "connection failed 4 times"),
        ("corrupted", "wrong hash"),
    ],
)
def test_failed_download_gives_advice_and_keeps_only_intact_files(
    server, data_directory, fault, message
):
    server.faults = [fault] * 9
    with pytest.raises(InputError, match=f"part2.zip.*{message}.*--from DIRECTORY"):
        fetch_dataset("figshare")
    assert not is_fetched("figshare")
    assert [p.name for p in data_directory.rglob("*") if p.is_file()] == ["part1.zip"]
    server.faults = []
    assert len(load_cohort("figshare")) == 3
    assert server.requested_names.count("part1.zip") == 1


def test_transient_faults_are_retried(server):
    server.faults = ["truncated", 503, "corrupted"]
    assert len(load_cohort("figshare")) == 3


def test_import_rejects_missing_or_truncated_file(source_directory):
    (source_directory / "cvind.mat").unlink()
    with pytest.raises(InputError, match="cvind.mat is not in"):
        fetch_dataset("figshare", source_directory)
    (source_directory / "part1.zip").write_bytes(b"truncated")
    with pytest.raises(InputError, match="part1.zip has the wrong SHA-256"):
        fetch_dataset("figshare", source_directory)
    assert not is_fetched("figshare")


def test_unwritable_data_directory_raises(source_directory, data_directory):
    data_directory.write_text("a file where the directory should be")
    with pytest.raises(InputError, match="Set BRAINMRI_DATA"):
        fetch_dataset("figshare", source_directory)


def test_patients_and_folds_match_the_prepared_dataset(require_real_data):
    table = read_cohort(require_real_data("figshare")).table
    assert (table["published_id"].map(remove_scan_letter) == table["patient"]).all()
    folds = figshare.read_folds(require_real_data("originals/figshare"))
    assert (folds == table["official_fold"].astype(int)).all()
