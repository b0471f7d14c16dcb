import asyncio
import fcntl
import os
import re

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from gateway.tools.files import MAX_EDIT_BYTES


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))],
)
async def test_files_as_people_save_them(session, put, mark, encoding, newline):
    def saved(text):
        return (mark + text.replace("\n", newline)).encode(encoding)

    path = put("a.txt", saved("één\ntwo 🙂\nthree\n"))
    assert await session.ok("read", path="a.txt") == "één\ntwo 🙂\nthree\n"
    assert await session.ok("grep", pattern="^één$") == "a.txt:1:één"
    await session.ok("edit", path="a.txt", old="🙂\nthree", new="ü\nand\n3")
    assert path.read_bytes() == saved("één\ntwo ü\nand\n3\n")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.lists(st.text("ab\n", max_size=5), min_size=4, max_size=4))
async def test_an_edit_of_a_crlf_file_is_a_plain_replacement(session, put, parts):
    before, old, after, new = parts
    old, after = f"{old}X{old}", f"{after}\n"
    assume(old != new)
    path = put("a", (before + old + after).replace("\n", "\r\n"))
    await session.ok("edit", path="a", old=old, new=new)
    assert path.read_bytes().decode() == (before + new + after).replace("\n", "\r\n")


async def test_an_edit_keeps_mixed_line_ends_and_bytes_that_are_not_utf8(session, put):
    path = put("a", b"caf\xe9\r\nprice 1\nend\r\n")
    shown = await session.ok("read", path="a")
    await session.ok("edit", path="a", old=shown, new=shown.replace("1", "2"))
    assert "not UTF-8" in await session.error("edit", path="a", old="end", new="€")
    assert path.read_bytes() == b"caf\xe9\r\nprice 2\nend\r\n"


@pytest.mark.parametrize(
    ("old", "problem"), [("z", "not found"), ("aa", "more than once"), ("", "empty"), ("new", "the same")]
)
async def test_an_unclear_edit_changes_nothing(session, put, old, problem):
    path = put("a", "aaa")
    assert problem in await session.error("edit", path="a", old=old, new="new")
    assert path.read_text() == "aaa"
    assert session.written == []


async def test_offset_and_limit(session, put):
    put("a", "1\n2\n3\n4")
    put("empty", "")
    assert await session.ok("read", path="a", offset=2, limit=2) == "2\n3\n\n[More follows: offset=4]"
    assert await session.ok("read", path="a", offset=4, limit=1) == "4"
    assert "has 4 lines" in await session.error("read", path="a", offset=5)
    assert "1 or more" in await session.error("read", path="a", limit=0)
    assert await session.ok("read", path="empty") == "(empty file)"


@pytest.mark.parametrize("separator", ["\n", ","])
async def test_the_pages_add_up_to_the_file_and_grep_points_into_them(session, put, separator):
    content = separator.join(map(str, range(20_000)))
    put("a", content)
    seen, offset = "", 1
    while more := re.search(
        r"\n\[More follows: offset=(\d+)]$", page := await session.ok("read", path="a", offset=offset)
    ):
        seen, offset = seen + page[: more.start()], int(more[1])
    assert seen + page == content
    _, line, excerpt = (await session.ok("grep", pattern="17777")).split(":")
    assert "17777" in excerpt and len(excerpt) < 310
    assert "17777" in await session.ok("read", path="a", offset=int(line), limit=1)


async def test_what_is_not_a_text_file_gets_a_plain_answer(session, put, home):
    put("folder/a.png", b"\x89PNG\0\0")
    put("huge", "x" * (MAX_EDIT_BYTES + 1))
    os.mkfifo(home / "pipe")
    (home / "loop").symlink_to("loop")
    assert "binary file of 6 bytes" in await session.error("read", path="folder/a.png")
    assert "too large" in await session.error("edit", path="huge", old="x", new="y")
    assert "No such file" in await session.error("read", path="missing/a")
    for path, problem in [
        ("pipe", "not a regular file"),
        ("loop", "not a regular file"),
        ("folder", "a folder"),
        ("memory", "a folder"),
        ("", "a folder"),
        ("huge/a", "not a folder"),
        ("a\0b", "NUL"),
        ("n" * 300, "too long"),
    ]:
        assert problem in await session.error("read", path=path)
        assert problem in await session.error("write", path=path, content="")
    assert await session.ok("grep", pattern="PNG") == "No matches."


async def test_a_write_swaps_the_file_whole_and_keeps_its_mode(session, put, home):
    path = put("run.sh", "old")
    path.chmod(0o750)
    put(".baton-partial", "left by a crash")
    with path.open() as opened_before:
        await session.ok("write", path="./run.sh", content="new")
        assert opened_before.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o750)
    assert os.listdir(home) == ["run.sh"]
    assert set(session.written) == {"run.sh"}
    path.chmod(0o444)
    assert "read-only" in await session.error("write", path="run.sh", content="")


async def test_the_calls_of_one_reply_take_effect_in_order(session, home):
    (home / "alias").symlink_to("new/a")
    *_, last = await asyncio.gather(
        session.ok("write", path="new/a", content="<0>"),
        *(session.ok("edit", path=("alias", "new/a")[n % 2], old=f"<{n}>", new=f"<{n + 1}>") for n in range(20)),
        session.ok("read", path="new/a"),
    )
    assert last == "<20>"


async def test_sessions_editing_one_file_lose_nothing(new_session, put):
    path = put("a", "".join(f"todo {n}.\n" for n in range(30)))
    await asyncio.gather(*(new_session().ok("edit", path="a", old=f"todo {n}.", new="done") for n in range(30)))
    assert path.read_text() == "done\n" * 30


async def test_a_cancelled_write_returns_while_it_is_still_blocked(session, put, home):
    put("a", "old")
    other_writer = os.open(home, os.O_RDONLY)
    fcntl.flock(other_writer, fcntl.LOCK_EX)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(session.call("write", path="a", content="new"), 0.05)
    os.close(other_writer)
    await session.ok("edit", path="a", old="old", new="still old")
