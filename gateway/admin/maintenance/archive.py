"""Writes and reads a backup: a gzipped tar of baton.json, baton.db, agents.yaml, audiences/ and workspaces/."""

import gzip
import json
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from gateway.admin.maintenance import postgres
from gateway.backends.media.names import ATTACHMENTS
from gateway.backends.workspace.disk import open_in
from gateway.backends.workspace.folders import AUDIENCES
from gateway.config import Config
from gateway.server.cluster import folder as cluster_folder
from gateway.store import damage
from gateway.store.copying import snapshot
from gateway.store.database import Db
from gateway.store.schema import copy_database
from gateway.util.clock import now

FORMAT = 1
MANIFEST, DATABASE, SETTINGS, WORKSPACES = "baton.json", "baton.db", "agents.yaml", "workspaces"
_SPOOL_BYTES = 8 * 2**20


class MaintenanceError(Exception):
    """A maintenance command failed. The text says why, for the user."""


class _Gzip:
    """A gzip stream with a compressed part and then an uncompressed one. Readers take them as one file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._written = file, 0
        self._part = gzip.GzipFile("", "wb", 3, file)

    def stop_compressing(self) -> None:
        self._part.close()
        self._part = gzip.GzipFile("", "wb", 0, self._file)

    def write(self, data: bytes) -> None:
        self._written += self._part.write(data)

    def tell(self) -> int:
        return self._written

    def close(self) -> None:
        self._part.close()


def write(config: Config, target: Path) -> list[str]:
    """Write a backup, and return what could not be read. The file appears only once it is complete."""
    if os.path.lexists(target):
        raise MaintenanceError(f"{target} exists already. Name a new file.")
    named = {agent.workspace: agent.id for agent in reversed(config.agents.list) if agent.workspace}
    with tempfile.TemporaryDirectory(prefix=".baton-", dir=target.parent) as folder:
        work = Path(folder).resolve()
        (work / MANIFEST).write_text(json.dumps({"format": FORMAT, "madeAt": now().isoformat()}))
        unread = _copy_store(config, work / DATABASE)
        shutil.copyfile(config.path, work / SETTINGS)
        left_out = {path.resolve() for path in (config.state_dir, config.path, config.env_path, work)}
        (work / "archive").touch(mode=0o600)
        with (
            ThreadPoolExecutor(1) as checker,
            open(work / "archive", "wb") as file,
            closing(_Gzip(file)) as stream,
            tarfile.open(fileobj=cast(BinaryIO, stream), mode="w") as tar,
        ):
            checking = checker.submit(damage.check_file, work / DATABASE)
            for name in (MANIFEST, DATABASE, SETTINGS):
                tar.add(work / name, name)
            private = (config.state_dir / AUDIENCES).resolve()
            unread += _add_tree(tar, private, AUDIENCES, lambda at: at.name == "scratch" and at.parents[2] == private)
            for workspace, agent_id in named.items():
                unread += _add_tree(tar, workspace.resolve(), f"{WORKSPACES}/{agent_id}", left_out.__contains__)
            stream.stop_compressing()  # photos and PDFs don't shrink, and trying would take most of the time
            for each in private.glob(f"*/*/scratch/*/{ATTACHMENTS}"):
                if each.resolve() == each:
                    unread += _add_tree(tar, each, f"{AUDIENCES}/{each.relative_to(private)}", lambda _: False)
        if fault := checking.result():
            raise MaintenanceError(f"No backup was written, since it could not be restored. {damage.message(fault)}")
        with open(work / "archive", "rb") as whole:
            os.fsync(whole.fileno())
        (work / "archive").rename(target)
    return unread


def _copy_store(config: Config, target: Path) -> list[str]:
    """Copy the store to a SQLite file, also from PostgreSQL, so that a backup can be restored into either."""
    if not config.database:
        copy_database(config.state_dir / DATABASE, target)
        return []
    with postgres.reading(config.database) as connection, Db(connection) as db:
        snapshot(connection, target)
        problem = cluster_folder.problem(db, config.state_dir)
    return [f"Memory and private workspaces: {problem}"] if problem else []


def _add_tree(tar: tarfile.TarFile, root: Path, name: str, skip: Callable[[Path], bool]) -> list[str]:
    """Add a tree, and return what could not be read. It uses descriptors, so a swapped-in link leads nowhere."""
    unread: list[str] = []
    if not root.is_dir():
        return unread
    for folder, folders, files, descriptor in os.fwalk(root, onerror=lambda error: unread.append(f"{root}: {error}")):
        folders[:] = [each for each in folders if not skip(Path(folder, each))]
        for path in (Path(folder, each) for each in (*folders, *files) if not skip(Path(folder, each))):
            info = tarfile.TarInfo(f"{name}/{path.relative_to(root)}")
            with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as copy:  # a file may change its size while it is read
                try:
                    status = os.lstat(path.name, dir_fd=descriptor)
                    if stat.S_ISLNK(status.st_mode):
                        info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path.name, dir_fd=descriptor)
                    elif stat.S_ISDIR(status.st_mode):
                        info.type = tarfile.DIRTYPE
                    elif stat.S_ISREG(status.st_mode):
                        with open_in(descriptor, path.name) as source:
                            shutil.copyfileobj(source, copy)
                    else:
                        continue
                except FileNotFoundError:
                    continue
                except PermissionError as error:
                    unread.append(f"{path}: {error.strerror}")
                    continue
                info.mode, info.mtime, info.size = status.st_mode & 0o777, int(status.st_mtime), copy.tell()
                copy.seek(0)
                tar.addfile(info, copy)
    return unread


def unpack(archive: Path, into: Path) -> datetime:
    """Extract a backup into an empty folder, and return its creation time."""
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for member in tar:
                _unpack_one(tar, member, into.resolve())
            while stream.read(2**20):  # the checksum is at the very end
                pass
        manifest = json.loads((into / MANIFEST).read_text())
        if manifest["format"] > FORMAT:
            raise MaintenanceError(f"{archive} was made by a newer Baton. Upgrade Baton to restore it.")
        for name in (DATABASE, SETTINGS):
            (into / name).stat()
        return datetime.fromisoformat(manifest["madeAt"])
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError) as error:
        raise MaintenanceError(f"{archive} is damaged, or is not a Baton backup ({error}).") from error
    except FileNotFoundError as error:
        raise MaintenanceError(f"{archive} is not a Baton backup: it has no {Path(error.filename).name}.") from error


def _unpack_one(tar: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    name = PurePosixPath(member.name)
    path = root / name
    is_private = name.parts[:1] == (AUDIENCES,) and len(name.parts) > 1
    is_named = name.parts[:1] == (WORKSPACES,) and len(name.parts) > 2
    if is_private or is_named:
        kind_fits = member.isfile() or member.isdir() or member.issym()
    else:
        kind_fits = member.isfile() and member.name in (MANIFEST, DATABASE, SETTINGS)
    # A name that is absolute, climbs, or leads through a link is not its own real path.
    if not kind_fits or not path.is_relative_to(root) or os.path.realpath(path) != str(path) or path.exists():
        raise MaintenanceError(f"The archive holds an unsafe entry, {member.name!r}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif member.isdir():
        path.mkdir(member.mode & 0o777 | 0o700)
    elif content := tar.extractfile(member):
        with open(path, "xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(member.mode & 0o777 | 0o400 if is_private or is_named else 0o600)
        os.utime(path, (member.mtime, member.mtime))
