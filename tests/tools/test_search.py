import os

import pytest


@pytest.fixture(autouse=True)
def project(put, home):
    for name in ("top.py", "src/deep/b.py", "src/a.md", "node_modules/c.py"):
        put(name, "one\nNeedle\n")
    (home / "src" / "up").symlink_to("..")


async def test_list_shows_one_folder(session):
    assert await session.ok("list") == "memory/\nscratch/\nnode_modules/\nsrc/\ntop.py"
    assert await session.ok("list", path="src/") == "a.md\ndeep/\nup/"
    assert await session.ok("list", path="memory") == "No files."
    assert "No such file" in await session.error("list", path="missing")


@pytest.mark.parametrize(
    ("glob", "found"),
    [("*.py", "src/deep/b.py\ntop.py"), ("**/*.py", "src/deep/b.py\ntop.py"), ("src/**/a.md", "src/a.md")],
)
async def test_list_finds_files_by_glob(session, glob, found):
    assert await session.ok("list", glob=glob) == found


async def test_grep(session):
    await session.ok("write", path="memory/m.md", content="needle")
    assert await session.ok("grep", pattern="needle") == "memory/m.md:1:needle"
    assert await session.ok("grep", pattern="needle", path="src", glob="*.md", ignoreCase=True) == "src/a.md:2:Needle"
    assert await session.ok("grep", pattern="Nee", path="node_modules") == "node_modules/c.py:2:Needle"
    assert await session.ok("grep", pattern=r"^\w{3}$", path="top.py") == "top.py:1:one"


async def test_grep_says_when_it_stops_early(session, put):
    put("a", "x\n" * 2000)
    assert (await session.ok("grep", pattern="x")).endswith("a:1000:x\n[Stopped at 1000 results. Narrow the search.]")


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [("(", "not a valid regex"), ("((a{999}){999}){999}", "repeats too much"), ("^(a|aa)+$", "took too long")],
)
async def test_a_bad_pattern_cannot_hang(session, put, pattern, problem):
    put("a", "a" * 200 + "!")
    assert problem in await session.error("grep", pattern=pattern)


async def test_a_name_that_is_not_utf8_gives_storable_text(session, put):
    try:
        put(os.fsdecode(b"odd/caf\xe9"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert await session.ok("list", path="odd") == "caf\ufffd"
