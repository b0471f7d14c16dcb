"""One file reads the same wherever it comes in."""

import json
import subprocess
import sys

import pytest

from channels.charsets import SAMPLE_BYTES, decode, decode_unless_binary
from gateway.backends.workspace import memory
from gateway.config import load_config
from gateway.engine.inbound.hooks import read_body
from gateway.sessions.context.importing import read_lines
from gateway.sessions.context.masks import Phrase
from gateway.sessions.context.scrubbing import Scrubber

TEXTS = [
    ("Crème brûlée für 12 €", "cp1252"),
    ("Proszę przesłać fakturę", "cp1250"),
    ("Привет, как дела?", "koi8-r"),
    ("Отчёт уже готов", "cp1251"),
    ("会議の資料を送ります", "shift_jis"),
    ("这是上个月的销售报告", "gbk"),
    ("안녕하세요 반갑습니다", "cp949"),
    *(("Grüße aus Köln", name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
]


@pytest.mark.parametrize(("line", "encoding"), TEXTS)
async def test_every_reader_sees_the_same_text(session, put, home, line, encoding):
    text = f"total 1\n{line}\n"
    path = put("notes/a.md", content := text.encode(encoding))
    assert await session.ok("read", path="notes/a.md") == text
    assert await session.ok("grep", pattern=line[:3]) == f"notes/a.md:2:{line}"
    assert decode(content) == decode_unless_binary(content) == memory.read(path.parent, "a.md") == text
    assert read_body("text/plain", content) == text

    await session.ok("edit", path="notes/a.md", old=f"1\n{line}", new=f"25\n{line}")
    assert path.read_bytes() == text.replace("total 1", "total 25").encode(encoding)
    Scrubber(Phrase(line)).scrub(path.parent, [])
    assert path.read_text() == "total 25\n[forgotten]\n"

    config = load_config(put("agents.yaml", "agents: {list: [{id: main, model: openai/gpt-4o}]}"))
    chat = json.dumps({"role": "user", "content": line}, ensure_ascii=False)
    assert read_lines(config, chat.encode(encoding))[0].entry.content == line


@pytest.mark.parametrize(
    "text",
    [
        "",
        "é",
        "\x1b[31mred\x1b[0m",
        "GIF89a is a format",
        "a+AGE-b",
        "# coding: latin-1\né",
        "\ufffd",
        "x" * (SAMPLE_BYTES - 1) + "é",
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_valid_utf_8_is_never_misread(text):
    assert decode_unless_binary(text.encode()) == text


def test_a_few_letters_after_many_lines_of_ascii_show_the_encoding():
    text = "id,name,total\n" * 30_000 + "7,Отчёт за прошлый месяц,3\n"
    assert decode(text.encode("cp1251")) == text


async def test_an_edit_keeps_the_other_spelling_of_a_character(session, put):
    before = "会議の資料を送ります".encode("cp932") + b"\xfa\x4a total 1"  # Python would write Ⅰ as 87 54
    path = put("a.txt", before)
    await session.ok("edit", path="a.txt", old="total 1", new="total 2")
    assert path.read_bytes() == before[:-1] + b"2"


def test_utf_8_needs_no_detector():
    check = "import sys, channels.charsets as text; text.decode('é'.encode()); sys.exit('chardet' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


async def test_a_coloured_log_that_is_not_utf_8_is_text(session, put):
    text = "ok\n" * 500 + "\x1b[31mFAILED\x1b[0m: Grüße aus Köln\n"
    put("build.log", text.encode("cp1252"))
    assert await session.ok("read", path="build.log") == text
