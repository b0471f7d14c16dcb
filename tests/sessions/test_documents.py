"""Documents through the `read` tool, and a child's view of its parent's attachments."""

import re

import pytest

from tests.backends.media.samples import docx, scan, xlsx
from tests.loopback.model import Call, Say
from tests.process.scripts import ask, call, is_child, steps

pytestmark = pytest.mark.long


async def test_read_pages_through_a_document_and_a_scan(gateway, model, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (shared / "a.docx").write_bytes(docx("One", f"Two {model.key}", "Three"))
    (shared / "b.pdf").write_bytes(scan(3))
    (shared / "c.xlsx").write_bytes(xlsx(One=["x"])[:-30])
    gateway.configure(agents=[{"id": "main", "workspace": "shared"}])
    await gateway.start()
    wanted = [{"path": "a.docx", "offset": 3, "limit": 1}, {"path": "b.pdf", "page": 2}, {"path": "c.xlsx"}]
    model.script = steps(Say(calls=[Call("read", each) for each in wanted]), "ok")
    await gateway.ask("read them")
    text, pages, damaged = (each.text for each in model.requests[-1].messages if each.role == "tool")
    assert text == '<data source="file">\nTwo [secret]\n\n[More follows: offset=4]\n</data>'
    assert "page 2 is image 1, page 3 is image 2" in pages and "damaged" in damaged
    assert [image.size[1] for image in model.requests[-1].images] == [1568, 1568]


async def test_a_child_reads_its_parents_attachment_and_nothing_else_there(gateway, model, telegram, owner):
    gateway.configure(telegram, owner=owner)
    await gateway.start(telegram)

    def spawn(seen):
        [folder] = gateway.config.state_dir.rglob("attachments")
        (folder / "link.txt").symlink_to(folder.with_name("own.txt"))
        return call("sessions_spawn", task=re.search(r"scratch/attachments/\S+", seen.last_user)[0])

    def reading(seen):
        path = re.search(r"scratch/attachments/\S+", seen.last_user)[0]
        others = ["scratch/own.txt", "scratch/attachments/../own.txt", "scratch/attachments/link.txt"]
        edit = Call("edit", {"path": path, "old": "a", "new": "b"})
        return Say(calls=[*(Call("read", {"path": each}) for each in (path, *others)), edit])

    parent, child = steps(call("write", path="scratch/own.txt", content="mine"), spawn, "ok"), steps(reading, "done")
    model.script = lambda seen: (child if is_child(seen) else parent)(seen)
    await ask(gateway, telegram, telegram.dm(owner), owner, "look", attach=("lease.docx", docx("The rent is 900")))
    attachment, *refused = [seen for seen in model.requests if is_child(seen)][-1].results
    assert "The rent is 900" in attachment and refused == ["No such file or folder."] * 4
