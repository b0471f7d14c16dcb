"""Removes a mask's lines from the files that agents can read. Every function blocks."""

import fcntl
import gzip
import hashlib
import html
import io
import lzma
import os
import re
import secrets
import shutil
import stat
import zipfile
import zlib
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from channels.charsets import decode_unless_binary
from gateway.backends.media.pdf import is_pdf, read_pdf
from gateway.backends.workspace.disk import open_in, write_atomically
from gateway.backends.workspace.folders import TREES
from gateway.backends.workspace.paths import opened
from gateway.sessions.context.masks import Mask

_MAX_FILE_BYTES = 50_000_000
"""How much of a file, or of an archive's contents, is held in memory at once."""
_MAX_ARCHIVE_DEPTH = 3
_NAMED_HASH = re.compile(r"-([0-9a-f]{10})(?:[0-9a-f]{2})?(?:\.|$)")
_PARAGRAPH_END = re.compile(r"</(?:\w+:)?(?:p|si|row|h\d?)>|<(?:\w+:)?(?:br|tab)/>")
_TAG = re.compile(r"<[^<>]*>")


@dataclass
class Scrubber:
    """Removes a mask's lines from text files, and deletes any other file that holds them."""

    mask: Mask
    to_delete: Collection[str] = ()
    """Hashes, as in attachments' names, of the files to delete whatever they hold."""
    to_keep: Collection[str] = ()
    """Hashes of the files to leave as they are."""
    suspect: Collection[str] = ()
    """Hashes of the files to delete unless their text can be extracted and checked."""
    deleted: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def scrub(self, root: Path, files: Iterable[Path]) -> None:
        """Scrub an audience's folder, and single files elsewhere."""
        self._folder(root)
        for path in files:
            with suppress(FileNotFoundError, NotADirectoryError), opened(path.parent, os.O_NOFOLLOW) as folder:
                self._try_scrub(path.name, folder, ())

    def _folder(self, root: Path) -> None:
        """Scrub a tree. It uses descriptors and follows no link, since a command may be changing the tree."""
        if not root.is_dir():
            return
        for folder, folders, files, descriptor in os.fwalk(root, onerror=self._record_failure):
            if ".git" in folders:
                folders.remove(".git")
                self._git_history(descriptor)
            place = Path(folder).relative_to(root).parts[1:]
            if Path(folder).parent == root and TREES in folders:  # like the named workspace that they are copies of
                folders.remove(TREES)
            for name in folders:
                _make_readable(name, descriptor, 0o700)
            for name in files:
                self._try_scrub(name, descriptor, place)

    def _git_history(self, folder: int) -> None:
        """Delete a `.git` whose loose objects hold a match. Changing one object would break the repository."""
        try:
            with closing(_loose_objects(folder)) as objects:
                holds = any(self._must_delete(content) for content in objects)
            if holds:
                shutil.rmtree(".git", dir_fd=folder)
                self.deleted.append(".git")
        except OSError as error:
            self._record_failure(error)

    def _must_delete(self, content: bytes) -> bool:
        start = hashlib.sha256(content).hexdigest()[:10]
        return start not in self.to_keep and (start in self.to_delete or self._holds(content, start in self.suspect))

    def _record_failure(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.failed.append(f"{error.filename}: {error.strerror}")

    def _try_scrub(self, name: str, folder: int, place: tuple[str, ...]) -> None:
        try:
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISREG(status.st_mode):
                _make_readable(name, folder, 0o400)
                self._scrub(name, folder, status, place)
        except OSError as error:
            self._record_failure(error)

    def _scrub(self, name: str, folder: int, status: os.stat_result, place: tuple[str, ...]) -> None:
        with open_in(folder, name) as file:
            content = file.read(_MAX_FILE_BYTES)
            hashes = {hashlib.sha256(content).hexdigest()[:10], *_NAMED_HASH.findall(name)}
            if not hashes.isdisjoint(self.to_keep):
                return
            is_suspect = not hashes.isdisjoint(self.suspect)
            text = None if is_pdf(content) else decode_unless_binary(content)
            if not hashes.isdisjoint(self.to_delete):
                must_delete = True
            elif status.st_size > _MAX_FILE_BYTES:
                must_delete = self._holds(content) or any(map(self._holds, _remaining_chunks(file)))
            else:
                must_delete = text is None and self._holds(content, is_suspect)
        if must_delete:
            os.unlink(name, dir_fd=folder)
            self.deleted.append(name)
            return
        if text and self.mask.is_in(text):
            self._rewrite(name, folder, status, is_memory=place[:1] == ("memory",))
        if place[:1] == ("scratch",) and (self.mask.is_in(name) or self.mask.is_in(re.sub("[_-]", " ", name))):
            kept = next(iter(_NAMED_HASH.findall(name)), secrets.token_hex(5))
            os.rename(name, f"file-{kept}{Path(name).suffix}", src_dir_fd=folder, dst_dir_fd=folder)

    def _rewrite(self, name: str, folder: int, status: os.stat_result, *, is_memory: bool) -> None:
        """Rewrite a file atomically, under the file tools' lock. It keeps its mtime, which `prune` goes by."""
        fcntl.flock(folder, fcntl.LOCK_EX)
        try:
            with open_in(folder, name) as file:
                text = decode_unless_binary(file.read()) or ""
            left = self.mask.remove_from(text) if is_memory else self.mask.apply(text)
            write_atomically(folder, name, left.encode(), status)
            os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=folder, follow_symlinks=False)
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)

    def _holds(self, content: bytes, is_suspect: bool = False, depth: int = 0) -> bool:
        """Whether the content holds a match. `is_suspect` is the answer where no text can be extracted."""
        with suppress(ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError):
            if is_pdf(content):
                pdf = read_pdf(content)
                return (is_suspect and bool(pdf.scanned)) or self.mask.is_in(pdf.text) or self.mask.is_in_bytes(content)
            if content.startswith((b"PK\3\4", b"\x1f\x8b")) and depth < _MAX_ARCHIVE_DEPTH:
                return any(self._holds(part, depth=depth + 1) for part in _unpacked(content))
            if (text := decode_unless_binary(content)) is not None:
                return self.mask.is_in(text) or (text.startswith("<") and self.mask.is_in(_untagged(text)))
        return is_suspect or self.mask.is_in_bytes(content)


def _make_readable(name: str, folder: int, bits: int) -> None:
    """Add permission bits, since a command may have left a file that even its owner can't read."""
    with suppress(OSError):
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISLNK(mode) and mode & bits != bits:
            os.chmod(name, mode & 0o777 | bits, dir_fd=folder)


def _loose_objects(folder: int) -> Generator[bytes, None, None]:
    """Yield the contents of the unpacked objects in the folder's git repository."""
    for path, _, names, descriptor in os.fwalk(".git", dir_fd=folder):
        for name in names if Path(path).parent == Path(".git/objects") else ():
            with suppress(OSError, zlib.error), open_in(descriptor, name) as file:
                content = zlib.decompressobj().decompress(file.read(_MAX_FILE_BYTES) or b"", _MAX_FILE_BYTES)
                yield content.partition(b"\0")[2]


def _remaining_chunks(file: io.BufferedReader) -> Iterator[bytes]:
    """Yield the rest of a file, in pieces that overlap."""
    while file.peek(1):
        file.seek(-4096, os.SEEK_CUR)
        yield file.read(_MAX_FILE_BYTES)


def _unpacked(content: bytes) -> Iterator[bytes]:
    """Yield the files in a gzip or ZIP archive. Office documents are such archives."""
    if not content.startswith(b"PK"):
        yield gzip.GzipFile(fileobj=io.BytesIO(content)).read(_MAX_FILE_BYTES)
        return
    room = _MAX_FILE_BYTES
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                yield (part := file.read(room))
            room -= len(part)


def _untagged(xml: str) -> str:
    """Strip XML tags, since a word processor splits a sentence over many elements."""
    return html.unescape(_TAG.sub("", _PARAGRAPH_END.sub("\n", xml)))
