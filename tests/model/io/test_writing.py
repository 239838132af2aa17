import errno
import hashlib
import itertools
import os
import subprocess
import sys
from unittest import mock

import onnx
import pytest

from onnxdiff import InputError, convert
from onnxdiff.model import load, save
from onnxdiff.model.io import writing
from onnxdiff.util import atomic
from tests.model.samples import everything, linear, save_external, weight
from tests.support import FIXTURES, cli, posix_only, refusal


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_everything_comes_through_byte_for_byte(tmp_path):
    original = everything()
    (tmp_path / "in.onnx").write_bytes(original.SerializeToString())
    for source in (tmp_path / "in.onnx", original):
        model = load(source)
        save(model, tmp_path / "out.onnx")
        assert len(model.weights.blobs) >= 3
        assert (tmp_path / "out.onnx").read_bytes() == original.SerializeToString()
        assert writing.to_proto(model).SerializeToString() == original.SerializeToString()


def test_writing_needs_no_linux_call(tmp_path, monkeypatch):
    for name in ("copy_file_range", "preadv"):
        monkeypatch.delattr(os, name, raising=False)
    onnx.save(everything(), tmp_path / "in.onnx")
    save(load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "in.onnx").read_bytes()


def test_external_output_is_self_contained(tmp_path):
    (tmp_path / "out").mkdir()
    source = save_external(linear(), tmp_path / "m.onnx")
    expected = onnx.load(source)
    written = save(load(source), tmp_path / "out/m.onnx")
    (tmp_path / "weights.bin").unlink()
    assert [path.name for path in written] == ["m.onnx", "m.onnx.data"]
    assert onnx.load(tmp_path / "out/m.onnx") == expected


def test_a_model_past_the_protobuf_limit_moves_to_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "PROTOBUF_LIMIT", 2000)
    save(load(linear()), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 2000
    assert onnx.load(tmp_path / "m.onnx").graph.initializer[0].raw_data == weight("w").raw_data


@pytest.mark.parametrize("name", ["m.onnx", "weights.bin", pytest.param("link.onnx", marks=posix_only)])
def test_no_file_of_the_source_is_overwritten(tmp_path, name):
    source = save_external(linear(), tmp_path / "m.onnx")
    if name == "link.onnx":
        (tmp_path / name).symlink_to(source)
    before = contents(tmp_path)
    assert cli("upgrade", source, "--to", "21", "-o", tmp_path / name, "--force").code == 2
    with pytest.raises(InputError):
        convert(source, to=21).save(tmp_path / name)
    assert contents(tmp_path) == before


def test_models_that_share_a_data_file_name_do_not_corrupt_each_other(tmp_path):
    save_external(linear(seed=1), tmp_path / "other.onnx", "out.onnx.data")
    source = save_external(linear(seed=2), tmp_path / "m.onnx")
    (tmp_path / "twin.onnx").write_bytes(source.read_bytes())
    for _ in range(2):
        assert cli("upgrade", source, "--to", "21", "-o", tmp_path / "out.onnx").code == 0
    assert cli("upgrade", source, "--to", "21", "--in-place").code == 0
    for name, seed in {"other": 1, "out": 2, "m": 2, "twin": 2}.items():
        assert (
            onnx.load(tmp_path / f"{name}.onnx").graph.initializer[0].raw_data
            == weight("w", seed=seed).raw_data
        )
    assert {path.name for path in tmp_path.glob("*.data")} == {"out.onnx.data", "out.onnx.1.data"}


@posix_only
def test_in_place_replaces_a_link_and_keeps_the_mode(tmp_path):
    onnx.save(linear(), tmp_path / "real.onnx")
    (tmp_path / "real.onnx").chmod(0o600)
    (tmp_path / "m.onnx").symlink_to("real.onnx")
    assert cli("upgrade", tmp_path / "m.onnx", "--to", "21", "--in-place").code == 0
    assert onnx.load(tmp_path / "real.onnx") == linear()
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 21
    assert (tmp_path / "m.onnx").stat().st_mode == (tmp_path / "real.onnx").stat().st_mode


@posix_only
@pytest.mark.parametrize("place", [["--in-place"], []])
@pytest.mark.parametrize("is_external", [False, True])
def test_a_private_model_is_never_readable_by_others(tmp_path, monkeypatch, place, is_external):
    (save_external if is_external else onnx.save)(linear(), tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    modes, write = [], writing._write
    monkeypatch.setattr(
        writing, "_write", lambda to, *rest: (modes.append(os.fstat(to.fileno()).st_mode), write(to, *rest))
    )
    assert cli("upgrade", tmp_path / "m.onnx", "--to", "21", *place).code == 0
    assert modes
    assert {mode & 0o777 for mode in modes + [path.stat().st_mode for path in tmp_path.iterdir()]} == {0o600}


as_root = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root gives files away")


@as_root
def test_in_place_keeps_the_owner_and_the_group(tmp_path):
    onnx.save(linear(), path := tmp_path / "m.onnx")
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    assert cli("upgrade", path, "--to", "21", "--in-place").code == 0
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (1234, 5678, 0o640)


@as_root
def test_a_group_that_cannot_be_kept_passes_on_no_rights(tmp_path):
    onnx.save(linear(), path := tmp_path / "m.onnx")
    os.chown(path, 0, 5678)
    path.chmod(0o664)
    with mock.patch("os.fchown", side_effect=PermissionError):
        assert cli("upgrade", path, "--to", "21", "--in-place").code == 0
    assert path.stat().st_mode & 0o777 == 0o644


def test_in_place_keeps_extended_attributes(tmp_path):
    onnx.save(linear(), path := tmp_path / "m.onnx")
    try:
        os.setxattr(path, "user.origin", b"run 7")
    except (AttributeError, OSError):
        pytest.skip("the file system has none")
    assert cli("upgrade", path, "--to", "21", "--in-place").code == 0
    assert os.getxattr(path, "user.origin") == b"run 7"


def test_a_conversion_still_has_its_weights_after_it_replaced_its_source(tmp_path, windows_files):
    onnx.save(everything(), path := tmp_path / "m.onnx")
    with convert(path, 21, verify=False) as conversion:
        expected = conversion.to_proto()
        for _ in range(2):
            conversion.save(path, in_place=True)
            assert conversion.to_proto() == onnx.load(path) == expected
        with pytest.raises(InputError, match="is the source model"):
            conversion.save(path)


def with_checksum(folder, spell=str):
    model = onnx.load(save_external(linear(), folder / "m.onnx"), load_external_data=False)
    # Bytes that no tensor uses count too, and make the digest another than that of a copy.
    (data := folder / "weights.bin").write_bytes(data.read_bytes() + b"tail")
    digest = spell(hashlib.sha1(data.read_bytes()).hexdigest())
    model.graph.initializer[0].external_data.add(key="checksum", value=digest)
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("spell", [str, str.upper])
@pytest.mark.parametrize("name", ["m.onnx", "m.opset21.onnx"])
def test_a_written_checksum_is_that_of_the_file_that_it_names(tmp_path, name, spell):
    assert (
        cli(
            "upgrade", with_checksum(tmp_path, spell), "--to", "21", *["--in-place"] * (name == "m.onnx")
        ).code
        == 0
    )
    (tensor,) = (
        t for t in onnx.load(tmp_path / name, load_external_data=False).graph.initializer if t.name == "w"
    )
    entries = {entry.key: entry.value for entry in tensor.external_data}
    assert (
        entries["checksum"].lower() == hashlib.sha1((tmp_path / entries["location"]).read_bytes()).hexdigest()
    )


@pytest.mark.parametrize("command", ["upgrade --to 21", "inspect", "run"])
def test_a_wrong_checksum_is_refused(tmp_path, command):
    path, data = with_checksum(tmp_path), tmp_path / "weights.bin"
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    assert "'weights.bin' has the SHA-1 digest" in refusal(*command.split(), path)


def prepared(folder, is_external):
    folder.mkdir(exist_ok=True)
    for name, seed in (("m.onnx", 1), ("out.onnx", 2)):
        if is_external:
            save_external(linear(seed=seed), folder / name, f"{name}.data")
        else:
            onnx.save(linear(seed=seed), folder / name)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS, KeyboardInterrupt])
def test_a_failed_write_leaves_everything_as_it_was(tmp_path, monkeypatch, is_external, in_place, fault):
    for survivals in range(1 + (is_external and not in_place)):
        prepared(folder := tmp_path / str(survivals), is_external)
        before, calls = contents(folder), itertools.count()

        def flush(stream, survivals=survivals, calls=calls):
            stream.flush()
            if next(calls) == survivals:
                raise OSError(fault, os.strerror(fault)) if isinstance(fault, int) else fault

        monkeypatch.setattr(atomic, "flush_to_disk", flush)
        place = ["--in-place"] if in_place else ["-o", folder / "out.onnx"]
        code, _, err = cli("upgrade", folder / "m.onnx", "--to", "21", *place)
        assert code != 0
        assert contents(folder) == before
        if isinstance(fault, int):
            assert code == 2
            assert f"cannot be written: {os.strerror(fault)}" in err


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("place", [[], ["--in-place"]])
def test_a_read_only_folder_is_named(tmp_path, is_external, place):
    prepared(tmp_path, is_external)
    before = contents(tmp_path)
    tmp_path.chmod(0o555)
    try:
        if os.access(tmp_path, os.W_OK):
            pytest.skip("a folder's mode does not bind this user")
        message = refusal("upgrade", tmp_path / "m.onnx", "--to", "21", *place)
    finally:
        tmp_path.chmod(0o755)
    assert "cannot be written: Permission denied" in message
    assert contents(tmp_path) == before


KILLER = """
import itertools, os, shutil, sys
import onnxdiff

template, in_place = sys.argv[1], sys.argv[2] == "True"
onnxdiff.convert(f"{template}/m.onnx", 21, verify=False)
for moment in itertools.count():
    folder = shutil.copytree(template, f"{template}-{moment}")
    if os.fork() == 0:
        conversion, calls = onnxdiff.convert(f"{folder}/m.onnx", 21, verify=False), itertools.count()

        def die_at_the_moment(frame, event, function):
            is_file_call = event == "c_return" and function.__module__ in ("posix", "io", "_io", None)
            if is_file_call and function.__name__ in sys.argv[3:] and next(calls) == moment:
                os.kill(os.getpid(), 9)

        sys.setprofile(die_at_the_moment)
        conversion.save(f"{folder}/{'m' if in_place else 'out'}.onnx", in_place=in_place)
        os._exit(0)
    if (status := os.wait()[1]) != 9:
        sys.exit(bool(status))
"""
FILE_CALLS = ["open", "write", "flush", "copy_file_range", "fsync", "fchmod", "rename", "replace", "unlink"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks a process for each moment")
@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_killed_at_any_point_the_old_or_the_new_model_is_whole(tmp_path, is_external, in_place):
    prepared(tmp_path / "run", is_external)
    subprocess.run([sys.executable, "-c", KILLER, tmp_path / "run", str(in_place), *FILE_CALLS], check=True)
    seen = set()
    for folder in tmp_path.glob("run-*"):
        model = onnx.load(folder / ("m.onnx" if in_place else "out.onnx"))
        seen.add((model.opset_import[0].version, model.graph.initializer[0].raw_data))
        assert onnx.load(folder / "m.onnx").graph.initializer[0].raw_data == weight("w", seed=1).raw_data
    assert seen == {(11, weight("w", seed=1 if in_place else 2).raw_data), (21, weight("w", seed=1).raw_data)}


@pytest.mark.parametrize("suffix", [".onnxtxt", ".txtpb", ".json"])
def test_text_is_written_only_when_it_holds_everything(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    assert cli("upgrade", FIXTURES / "classifier.onnxtxt", "--to", "21", "-o", path).code == 0
    assert load(path).opsets == {"": 21}
    with pytest.raises(InputError, match="cannot hold all of this model"):
        save(load(everything()), tmp_path / f"lossy{suffix}")
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupt_just_after_the_rename_leaves_the_new_data_file(tmp_path, monkeypatch):
    def interrupted(temporary, path):
        temporary.replace(path)
        raise KeyboardInterrupt

    save_external(linear(), tmp_path / "in.onnx")
    monkeypatch.setattr(atomic, "publish", interrupted)
    with pytest.raises(KeyboardInterrupt):
        save(load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == onnx.load(tmp_path / "in.onnx")


def test_typed_weights_of_a_protobuf_do_not_count_against_its_limit():
    original = linear()
    original.graph.initializer.append(onnx.helper.make_tensor("typed", 1, [5000], range(5000)))
    model = load(original)
    assert model.proto.ByteSize() < 5000
    assert model.graph.constant("typed").tolist() == list(range(5000))
    assert writing.to_proto(model) == original
