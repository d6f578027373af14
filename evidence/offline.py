"""Checks a pack against a public key, with no portal, database or network.

Nothing but the manifest is unpacked before its signature is verified, and no file is then read beyond its signed size.
That is the defence against zip bombs.
"""

import hashlib
import io
import re
import stat
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from evidence.manifest import FORMAT, KIND, NAME, SIGNATURE_NAME, File, Label, Manifest, fingerprint

MAX_FILES = 200
#: Of the manifest, of the archive's list of files, and of each piece that is unpacked.
MAX_BYTES = 1 << 20
_MANIFEST_IN_FOLDER = re.compile(rf"(\w[^/\\:]{{0,200}}/){re.escape(NAME)}")
_HEADER = struct.Struct("<26xHH")
#: An archiver may put this much after a file. It is too little to hold another.
_DESCRIPTOR_BYTES = 24
_DAMAGE = (BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, OverflowError, RuntimeError)


class Refused(Exception):
    """Nothing in the pack can be relied on. The message says why."""


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    key_fingerprint: str
    #: One line for each file that is not as it was signed.
    problems: list[str]


def read_key(path: Path) -> Ed25519PublicKey:
    try:
        with path.open("rb") as file:
            key = load_pem_public_key(file.read(MAX_BYTES))
    except (OSError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise Refused(f"{path} is not an Ed25519 public key in PEM form. The portal's Evidence page has it.")
    return key


def verify(path: Path, keys: Sequence[Ed25519PublicKey]) -> Outcome:
    """Only `keys` are trusted. A key inside the pack is just a file that was added."""
    try:
        with _BoundedReader(path) as file, ZipFile(file) as archive:
            if len(archive.infolist()) > MAX_FILES:
                raise Refused(f"This is not an evidence pack: it holds more than {MAX_FILES} files.")
            root = _root(archive)
            signed, signature = _read_small(archive, root + NAME), _read_small(archive, root + SIGNATURE_NAME)
            key = _signer(signed, signature, keys)
            manifest = _decode(signed)
            problems = list(_problems(archive, manifest, root))
            if _has_unlisted_data(archive, file):
                problems.append("hidden: the archive holds data outside the files that it lists")
            return Outcome(manifest, fingerprint(key.public_bytes_raw()), problems)
    except _DAMAGE:
        raise Refused("This is not an evidence pack: it is not a ZIP archive, or it is damaged or truncated.") from None


class _BoundedReader(io.FileIO):
    """`ZipFile` reads an archive's whole list of files at once, however long the archive says that is."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_BYTES:
            raise Refused("This is not an evidence pack: its list of files is far too long.")
        return super().read(MAX_BYTES if size is None or size < 0 else size)


def _is_plain(info: ZipInfo) -> bool:
    """Other methods unpack with no bound on memory, and a link would be extracted as something else than was read."""
    is_file = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFREG)
    return is_file and info.compress_type in (ZIP_STORED, ZIP_DEFLATED) and info.filename == info.orig_filename


def _is_bare_folder(info: ZipInfo) -> bool:
    """An archiver lists folders too. Nothing, deflated, takes two bytes."""
    is_folder = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFDIR) and info.orig_filename == info.filename
    return is_folder and info.filename.endswith("/") and info.file_size == 0 and info.compress_size <= 2


def _root(archive: ZipFile) -> str:
    """Empty, or the folder that holds the pack if someone unpacked it and zipped that folder."""
    found = [match[1] for name in archive.namelist() if (match := _MANIFEST_IN_FOLDER.fullmatch(name))]
    return found[0] if len(found) == 1 and NAME not in archive.namelist() and found[0].isprintable() else ""


def _read_small(archive: ZipFile, name: str) -> bytes:
    found = [info for info in archive.infolist() if info.filename == name]
    if len(found) != 1:
        raise Refused(f"{name} is {'duplicated' if found else 'missing'}, so nothing can be checked.")
    if found[0].file_size > MAX_BYTES or not _is_plain(found[0]):
        raise Refused(f"{name} is far too large, or not stored as Saltern stores it. It was not unpacked.")
    try:
        with archive.open(found[0]) as member:
            return member.read(MAX_BYTES)
    except _DAMAGE:
        raise Refused(f"{name} is damaged or altered, so nothing can be checked.") from None


def _signer(signed: bytes, signature: bytes, keys: Sequence[Ed25519PublicKey]) -> Ed25519PublicKey:
    for key in keys:
        try:
            key.verify(signature, signed)
        except InvalidSignature:
            continue
        return key
    raise Refused(f"The signature is invalid: {NAME} or {SIGNATURE_NAME} was altered, or another key signed it.")


def _decode(signed: bytes) -> Manifest:
    try:
        label = msgspec.json.decode(signed, type=Label)
        if label.kind == KIND and label.format != FORMAT:
            raise Refused(f"The pack has format {label.format}, and this Saltern reads format {FORMAT}. Upgrade it.")
        if label.kind == KIND:
            return msgspec.json.decode(signed, type=Manifest)
    except msgspec.DecodeError:
        pass
    raise Refused(f"The key signed {NAME}, but that is not the manifest of an evidence pack.")


def _problems(archive: ZipFile, manifest: Manifest, root: str) -> Iterator[str]:
    def holds_signed_files(info: ZipInfo) -> bool:
        return _is_bare_folder(info) and any((root + file.name).startswith(info.filename) for file in manifest.files)

    present = Counter(info.filename for info in archive.infolist() if not holds_signed_files(info))
    for file in manifest.files:
        if (copies := present.pop(root + file.name, 0)) != 1:
            yield f"{'duplicated' if copies else 'missing'}: {file.name}"
        elif not _matches(archive, archive.getinfo(root + file.name), file):
            yield f"altered: {file.name}"
    for name in sorted(present.keys() - {root + NAME, root + SIGNATURE_NAME}):
        # Whoever added it chose the name, which could hold terminal escape codes.
        yield f"added: {ascii(name[:200])[1:-1]}"


def _matches(archive: ZipFile, info: ZipInfo, file: File) -> bool:
    if info.file_size != file.size or not _is_plain(info):
        return False
    digest = hashlib.sha256()
    try:
        with archive.open(info) as member:
            while piece := member.read(MAX_BYTES):
                digest.update(piece)
    except _DAMAGE:
        return False
    return digest.hexdigest() == file.sha256


def _has_unlisted_data(archive: ZipFile, file: io.FileIO) -> bool:
    """A tool that reads an archive from its start would extract a file that lies between the listed ones."""
    end = 0
    for info in sorted(archive.infolist(), key=lambda info: info.header_offset):
        if not 0 <= info.header_offset - end <= _DESCRIPTOR_BYTES:
            return True
        file.seek(info.header_offset)
        end = info.header_offset + _HEADER.size + sum(_HEADER.unpack(file.read(_HEADER.size))) + info.compress_size
    return not 0 <= archive.start_dir - end <= _DESCRIPTOR_BYTES
