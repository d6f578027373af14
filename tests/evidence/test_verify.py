import hashlib
import io
import json
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st

from portal.cli.verify import command

KEY, FORGER = (Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32) for seed in (1, 2))
FILES = {"report.html": b"<p>Report</p>", "data/gaps.csv": b"gap\r\nDuty vacant\r\n"}


def pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


TRUSTED = (pem(KEY),)


def signed(files=FILES, key=KEY, **fields):
    """Written out here, so that a change to format 1 fails these tests."""
    listed = [{"name": n, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for n, data in files.items()]
    manifest = {"kind": "saltern-evidence-pack", "format": 1, "id": "1", "portal": "https://saltern.test", "gaps": 1}
    manifest |= {"tenant": None, "since": "2026-01-01", "until": "2026-03-31", "time_zone": "UTC", "disclaimer": ""}
    text = json.dumps(manifest | {"taken_at": "2026-04-01T09:00:00Z", "files": listed} | fields).encode()
    return files | {"manifest.json": text, "manifest.sig": key.sign(text)}


def zipped(files, *more, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(buffer, "w") as archive:
        for name, data in [*files.items(), *more]:
            if data is not None:
                archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("verify")


def arguments(folder, content, keys=TRUSTED):
    (folder / "pack.zip").write_bytes(content)
    for number, key in enumerate(keys):
        (folder / f"{number}.pem").write_bytes(key)
    return [str(folder / "pack.zip"), *(f"--key={folder}/{number}.pem" for number in range(len(keys)))]


def verify(*given):
    return CliRunner().invoke(command, arguments(*given), catch_exceptions=False)


def test_a_sound_pack_verifies_with_no_settings_and_without_django(folder):
    program = "import sys; sys.modules['django'] = None; from portal.cli import main; main()"
    line = [sys.executable, "-c", program, "verify", *arguments(folder, zipped(signed()), [pem(FORGER), pem(KEY)])]
    done = subprocess.run(line, cwd=Path(__file__).parents[2], env={}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "All 2 files are as they were signed" in done.stdout


@pytest.mark.parametrize("inside", [".", "pack"])
def test_a_pack_that_was_unpacked_and_zipped_again_verifies(folder, tmp_path, inside):
    zipfile.ZipFile(io.BytesIO(zipped(signed()))).extractall(tmp_path / "files" / inside)
    again = Path(shutil.make_archive(tmp_path / "again", "zip", tmp_path / "files"))
    assert any(name.endswith("data/") for name in zipfile.ZipFile(again).namelist())
    assert verify(folder, again.read_bytes()).exit_code == 0


BOMB = bytes(4 << 20)
FAULTS = {
    "altered: report.html": lambda: zipped(signed() | {"report.html": b"<p>Retort</p>"}),
    "altered: data/gaps.csv": lambda: zipped(signed() | {"data/gaps.csv": BOMB}),
    "missing: data/gaps.csv": lambda: zipped(signed() | {"data/gaps.csv": None}),
    "added: ../\\x1b[2Jbomb": lambda: zipped(signed() | {"../\x1b[2Jbomb": BOMB}),
    "duplicated: report.html": lambda: zipped({"report.html": b"Forged"}, *signed().items()),
    "hidden: the archive": lambda: zipped({"report.html": b"Forged"}) + zipped(signed()),
    "added: data/": lambda: zipped(signed() | {"data/": b"A file with a folder's name"}),
    "added: other/": lambda: zipped(signed() | {"other/": b""}),
    "added: report.html": lambda: zipped({f"pack/{name}": data for name, data in signed().items()} | FILES),
    "manifest.json is duplicated": lambda: zipped(signed(), ("manifest.json", b"{}")),
    "manifest.sig is missing": lambda: zipped(signed() | {"manifest.sig": None}),
    "manifest.json or manifest.sig was altered": lambda: zipped(signed(gaps=0) | {"manifest.sig": bytes(64)}),
    "another key signed it": lambda: zipped(signed(FILES | {"key.pem": pem(FORGER)}, FORGER)),
    "manifest.json is far too large": lambda: zipped(signed() | {"manifest.json": BOMB}),
    "not stored as Saltern stores it": lambda: zipped(signed(), method=zipfile.ZIP_BZIP2),
    "more than 200 files": lambda: zipped(signed() | dict.fromkeys(map(str, range(300)), b"")),
    "list of files is far too long": lambda: zipped({str(number) * 30_000: b"" for number in range(10, 30)}),
    "format 2": lambda: zipped(signed(format=2)),
    "not the manifest of an evidence pack": lambda: zipped(signed(kind="saltern-checkpoint")),
    "not a ZIP archive": lambda: b"<html>Sign in</html>",
    "truncated": lambda: zipped(signed())[:-30],
}


@pytest.mark.parametrize("said", FAULTS)
def test_a_fault_is_named_and_fails_the_command(folder, said):
    result = verify(folder, FAULTS[said]())
    assert result.exit_code == 1
    assert said in result.stderr


def test_a_key_is_required_and_must_be_one(folder):
    assert verify(folder, zipped(signed()), []).exit_code == 2
    assert "not an Ed25519 public key" in verify(folder, zipped(signed()), [b"junk"]).stderr


@given(st.data())
def test_a_changed_byte_either_fails_plainly_or_changes_no_file(folder, data):
    content = bytearray(zipped(signed()))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    if verify(folder, bytes(content)).exit_code == 0:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            assert {name: archive.read(name) for name in archive.namelist()} == signed()
