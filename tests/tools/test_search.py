import os
import shutil

import pytest

from gateway.backends.workspace.ripgrep import PATH, without_match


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


TEXT = "Grüße aus Köln, schöne Straße für alle Bäcker\nid = 4711;\nfoo {\na-b/c <x>\nTab\there\n"
PATTERNS = [
    *("4711", "Köln", "K.ln", r"K\wln", r"^id\b.*;$", r"(?<=id = )\d+", r"(?<!no)foo \{", "foo {", r"a\-b\/c \<"),
    *(r"[^\x00-z]ln", "[[:upper:]]ab", r"\p{Lu}öln", r"(1)\1", "(?:4712){s<=1}", "(?i)KÖLN", r"b\th", "[a-c/]{3} <"),
    *(r"key=\[secret\]$", "secret", "sk-01", "^$", "İSTANBUL", "istanbul", r"\d++;", "7{,2}11;", "^Grü", "[|&-]b"),
]


@pytest.fixture
def ripgrep():
    if not shutil.which("rg", path=PATH):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ripgrep is not installed")


@pytest.mark.long
async def test_grep_finds_the_same_lines_with_ripgrep_as_without(session, put, home, ripgrep, monkeypatch):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"):
        put(f"texts/{encoding}", TEXT.encode(encoding))
    put("texts/crlf", TEXT.replace("\n", "\r\n"))
    put("texts/cr", TEXT.replace("\n", "\r"))
    put("other", f"key={session.secret}\n")
    put("turkish", "İstanbul\n\n")
    (home / "link").symlink_to("texts/utf-8")

    async def results():
        cases = [(pattern, ignore) for pattern in PATTERNS for ignore in (False, True)]
        return {case: await session.ok("grep", pattern=case[0], ignoreCase=case[1]) for case in cases}

    found = await results()
    monkeypatch.setattr("gateway.backends.workspace.ripgrep.PATH", "")
    assert found == await results()
    assert found["Köln", False].count("\n") == 8 and found["sk-01", False] == "No matches."


async def test_grep_finds_ignored_files_but_no_hidden_ones(session, put, home, ripgrep):
    for name in (".gitignore", ".ignore"):
        put(name, "*.log\n")
    for name in (".hidden/a", "b.log", ".env", "src/.env.local", "agents.yaml", ".baton/x", "../outside", "-dash/c"):
        put(name, "the pin\n")
    (home / "out").symlink_to("../outside")
    os.link(home / ".env", home / "copy")
    os.mkfifo(home / "pipe")
    assert await session.ok("grep", pattern="pin") == "-dash/c:1:the pin\n.hidden/a:1:the pin\nb.log:1:the pin"


@pytest.mark.parametrize("pattern", ["pin", r"(?<=the )p\w+\b", "^the [m-q]in$", r"(?i)THE\s+(pin|nail)"])
def test_ripgrep_rules_out_files(put, home, ripgrep, pattern):
    other, _ = put("few/other", "Grüße\n"), put("few/hit", "the pin\n")
    assert without_match([str(home / "few")], pattern, False, ["a key"], lambda: None) == {str(other)}
