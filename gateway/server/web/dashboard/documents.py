"""The page that shows and corrects a memory, persona or instructions file. Functions here block."""

import difflib
import hashlib
import threading
from dataclasses import dataclass
from pathlib import Path

from channels.charsets import decode
from gateway.agent.tool import ToolError
from gateway.backends.workspace import changes, memory, revisions
from gateway.backends.workspace.changes import Change
from gateway.backends.workspace.disk import Disk
from gateway.backends.workspace.folders import PERSONA_FILES, Folders, Home, folders_for, home_of
from gateway.backends.workspace.path_policy import Place
from gateway.backends.workspace.paths import real
from gateway.config import ConfigError
from gateway.config.document import instruction_files
from gateway.server.web.dashboard.page_request import PageError, PageRequest, Values, found
from gateway.store.database import Db
from gateway.util.text import well_formed

MAX_BYTES = 300_000
"""Even with every byte escaped, a file of this size fits in a form."""
_CHANGED = "The file has changed since you opened it, so nothing was saved. Copy your text, and reload the page."


@dataclass(frozen=True)
class Document:
    kind: str
    name: str
    path: Path

    @property
    def place(self) -> Place:
        return Place(folder := real(self.path.parent), folder / self.path.name, self.name)


def audience(request: PageRequest) -> str:
    return request.text("audience") or "owner"


def home(request: PageRequest) -> Home:
    return home_of(request.config, request.agent(), audience(request))


def _folders(request: PageRequest) -> Folders:
    return folders_for(request.config, request.agent(), audience(request), "")


def _disk(request: PageRequest) -> Disk:
    return Disk(_folders(request), threading.Event())


def listed(request: PageRequest) -> list[Document]:
    """List the agent's files for this audience, with the usual ones that have yet to be written."""
    folder, at_home = _folders(request).memory, home(request)
    notes = sorted(memory.stamps(folder).keys() - {memory.MAIN_FILE}, reverse=True)
    try:
        named = instruction_files(request.agent().instructions_file)
    except ConfigError:  # the overview reports it
        named = []
    return [
        *(Document("memory", well_formed(name), folder / name) for name in (memory.MAIN_FILE, *notes)),
        *(Document("persona", name, at_home.folder / name) for name in PERSONA_FILES),
        *(Document("instructions", str(path), real(path)) for path in named),
    ]


def _chosen(request: PageRequest) -> tuple[Document, bytes | None]:
    """Return the file that the request names, and its content. Only a listed file can be named."""
    wanted = (request.text("kind"), request.fields.get("name"))
    document = found(next((each for each in listed(request) if (each.kind, each.name) == wanted), None), "file")
    if document.path.is_symlink():
        raise PageError(f"{document.name} is a link, which the dashboard does not follow.", 409)
    try:
        return document, _disk(request).content(document.place, MAX_BYTES + 1)
    except (OSError, ToolError) as error:
        raise PageError(f"{document.name} can't be read: {getattr(error, 'strerror', error)}", 409) from None


def _version(content: bytes | None) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _why_read_only(request: PageRequest, content: bytes) -> str:
    if len(content) > MAX_BYTES:
        return f"It is over {MAX_BYTES // 1000} kB, so only its start is shown. Edit it on the gateway’s disk."
    if request.redact(text := decode(content)) != text:
        return "It holds one of the gateway’s secrets, which is hidden here. Edit it on the gateway’s disk."
    return ""


def page(_db: Db, request: PageRequest) -> Values:
    document, content = _chosen(request)
    return {
        "document": document,
        "agent": request.agent().id,
        "audience": audience(request),
        "is_shared": document.kind == "instructions" or (document.kind == "persona" and request.agent().workspace),
        "text": decode(content or b"").replace("\r\n", "\n"),
        "version": _version(content),
        "read_only": _why_read_only(request, content or b""),
    }


def save(request: PageRequest) -> str:
    document, before = _chosen(request)
    old, new = decode(before or b""), request.fields.get("text", "").replace("\r\n", "\n")
    after = new.replace("\n", "\r\n" if "\r\n" in old else "\n").encode()
    if problem := _why_read_only(request, before or b""):
        raise PageError(problem, 409)
    if len(after) > MAX_BYTES:
        raise PageError(f"That is over the limit of {MAX_BYTES // 1000} kB.", 413)
    is_in_force = document.kind != "persona" or document.name in changes.persona_names(home(request))
    if before is not None and after.decode() == old and is_in_force:
        return f"Saved {document.name}."
    if request.text("version") != _version(before):
        raise PageError(_CHANGED, 409)
    try:
        if document.kind == "persona":  # recorded as an approved change is, so that it can be undone
            signs = [line[0] for line in difflib.unified_diff(old.splitlines(), new.splitlines(), n=0)][2:]
            change = Change(document.name, signs.count("+"), signs.count("-"))
            revisions.apply(_disk(request), home(request), change, before, after)
        elif not _disk(request).swap(document.place, before, after):
            raise revisions.EditedSince
    except revisions.EditedSince:
        raise PageError(_CHANGED, 409) from None
    except (OSError, ToolError) as error:
        raise PageError(f"{document.name} can't be written: {getattr(error, 'strerror', error)}", 409) from None
    return f"Saved {document.name}."


def undo(request: PageRequest) -> str:
    at_home, number = home(request), request.number("number")
    change = found(next((each for each in changes.read(at_home) if each.number == number), None), "change")
    try:
        if not change.undone_by:
            revisions.undo(_disk(request), at_home, number, "dashboard", force=False)
    except revisions.EditedSince:
        raise PageError(f"{change.name} has been edited since, so it was left alone.", 409) from None
    except (OSError, ToolError) as error:
        raise PageError(f"{change.name} can't be put back: {getattr(error, 'strerror', error)}", 409) from None
    return f"Took back the change to {change.name}."
