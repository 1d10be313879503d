import pytest
import torch
from write_failures import limit_file_size, read_tree

from brainmri_lib.training.checkpoints import Checkpoints

HISTORY = [{"epoch": 1, "seconds": 2.0}]
DAMAGE = {
    "empty": lambda contents: b"",
    "truncated": lambda contents: contents[:-100],
    "zeroed weights": lambda contents: contents[:9000] + bytes(99) + contents[9099:],
}


@pytest.fixture
def components():
    return {"model": torch.nn.Linear(64, 64)}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_checkpoint_is_not_restored(components, tmp_path, damage, caplog):
    checkpoints, path = Checkpoints(tmp_path), tmp_path / "key.pt"
    checkpoints.save("key", components, HISTORY)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    expected = torch.nn.init.ones_(components["model"].weight).clone()
    assert checkpoints.restore("key", components) == []
    assert torch.equal(components["model"].weight, expected)
    assert "key.pt is damaged" in caplog.text
    assert checkpoints.load_or_compute("key", lambda: "recomputed") == "recomputed"
    assert checkpoints.load_or_compute("key", lambda: "not called") == "recomputed"


def test_full_disk_keeps_previous_checkpoint(components, tmp_path):
    checkpoints = Checkpoints(str(tmp_path))
    checkpoints.save("key", components, HISTORY)
    with pytest.raises(OSError, match="too large"), limit_file_size(1000):
        checkpoints.save("key", components, HISTORY * 2)
    assert list(read_tree(tmp_path)) == ["key.pt"]
    assert checkpoints.restore("key", components) == HISTORY
