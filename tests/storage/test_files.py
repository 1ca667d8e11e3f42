import json
import os
import stat

import pytest

import gaussx as gx

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and pipes")
MODEL = gx.Gaussian(0, std=1)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o666])
def test_save_temporary_file_never_exceeds_target_permissions(mode, tmp_path, monkeypatch):
    path, recorded_modes = tmp_path / "model.json", []
    path.touch()
    path.chmod(mode)
    monkeypatch.setattr(
        os, "fsync", lambda file: recorded_modes.append(os.fstat(file).st_mode & 0o777)
    )
    gx.save(MODEL, path)
    assert recorded_modes == [mode & 0o700]
    assert (get_mode(path), gx.load(path)) == (mode, MODEL)


def test_save_new_file_has_default_permissions(tmp_path):
    gx.save(MODEL, tmp_path / "model.json")
    (tmp_path / "other").touch()
    assert get_mode(tmp_path / "model.json") == get_mode(tmp_path / "other")


@pytest.mark.parametrize("allowed", [True, False])
def test_save_grants_no_access_to_another_group(allowed, tmp_path, monkeypatch):
    (path := tmp_path / "model.json").touch()
    group = max({*os.getgroups()} - {path.stat().st_gid}, default=path.stat().st_gid + 1)
    try:
        os.chown(path, -1, group)
    except OSError:
        pytest.skip("this user has only one group")
    path.chmod(0o664)

    def raise_permission_error(*_):
        raise PermissionError

    if not allowed:
        monkeypatch.setattr(os, "chown", raise_permission_error)
    gx.save(MODEL, path)
    assert (path.stat().st_gid == group, get_mode(path)) == (allowed, 0o664 if allowed else 0o644)


def test_save_writes_to_pipe_without_replacing_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        gx.save(MODEL, pipe)
        assert json.load(reader)["object"]["type"] == "Gaussian"
    assert pipe.is_fifo()
