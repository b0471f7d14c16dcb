import gzip
import io
import subprocess
import zipfile

import pytest

from gateway.agent.models.entries import AssistantMessage, UserMessage
from gateway.sessions.context import sources
from gateway.sessions.context.masks import Phrase, QuotationMask
from gateway.sessions.context.scrubbing import Scrubber
from tests.backends.media.samples import picture


def zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\nthe CAFÉ\n  code is 1\nb".encode(), b"a\n[forgotten]\n[forgotten]\nb"),
        ("a\ncafe\u0301\u00a0code".encode(), b"a\n[forgotten]"),
        (b'a\n{"x": "caf\\u00e9 code"}', b"a\n[forgotten]"),
        ("a\nthe café code is there".encode("cp1252"), b"a\n[forgotten]"),
        ("a\ncafé code".encode("utf-16-be"), b"a\n[forgotten]"),
        (zipped("<w:p><w:t>café c</w:t><w:t>ode</w:t></w:p>"), None),
        (gzip.compress("café code".encode()), None),
        (picture() + "café code".encode(), None),
        *((each, each) for each in (zipped("<p>other</p>"), picture(), b"PK\3\4\0broken", "café".encode("utf-16"))),
    ],
    ids=lambda _: "",
)
def test_a_file_loses_the_lines_or_goes(tmp_path, before, after):
    (path := tmp_path / "file").write_bytes(before)
    Scrubber(Phrase("Café code")).scrub(tmp_path, [])
    assert (path.read_bytes() if path.exists() else None) == after


def test_links_are_not_followed_and_a_name_in_scratch_goes(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a").write_text("locker code")
    (scratch := tmp_path / "audience/main/scratch/key").mkdir(parents=True)
    (scratch / "folder").symlink_to(outside)
    (scratch / "link").symlink_to(outside / "a")
    (scratch / "Locker_code-0123456789.txt").write_text("tea")
    Scrubber(Phrase("locker code")).scrub(tmp_path / "audience", [scratch / "link"])
    assert (outside / "a").read_text() == "locker code"
    assert (scratch / "file-0123456789.txt").read_text() == "tea"


@pytest.mark.parametrize(
    ("texts", "suspect"),
    [(["a", "b", "c", "the code"], {0, 1, 2, 3}), (["a", "b", "the code", "c", "d", "the code"], {2, 3, 4, 5})],
)
def test_earlier_pictures_are_suspect_only_if_the_agent_said_it_first(texts, suspect):
    messages = [(AssistantMessage if at % 2 else UserMessage)(content=text) for at, text in enumerate(texts)]
    assert sources.behind(messages, Phrase("code")) == suspect


def test_echoes_are_quotations_codes_and_names_but_not_what_others_said_too():
    theirs = ["I am moving to Lisbon next spring, mail ada@example.org", "thanks a lot", "ok", "我住在东京的新宿区"]
    echoes = QuotationMask(theirs, ["Thanks a lot!"], ["Ada"])
    going = ["- am moving to Lisbon next spring", "Write to ADA@example.org.", "Ada's cat", "她住在东京的新宿区"]
    assert echoes.remove_from("\n".join([*going, "thanks a lot", "ok", "Adam"])) == "thanks a lot\nok\nAdam"


@pytest.mark.parametrize(("text", "stays"), [("locker code 1", False), ("tea", True)])
def test_a_git_history_that_has_the_text_goes(tmp_path, text, stays):
    (tmp_path / "notes").write_text(text)
    for words in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *words], cwd=tmp_path, check=True)
    (tmp_path / "notes").write_text("changed")
    Scrubber(Phrase("locker code")).scrub(tmp_path, [])
    assert (tmp_path / ".git").exists() == stays and (tmp_path / "notes").exists()
