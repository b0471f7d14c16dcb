from hypothesis import given
from hypothesis import strategies as st

from channels.email import mime, outbound
from channels.email.threads import Thread
from channels.types import Address, File, Outgoing

WORDS = st.lists(st.sampled_from(["é", "日本語" * 9, "x" * 90, "=?utf-8?q?=0A?=", '"', ";", " ", "\r\n", "Bcc: a@b"]))


@given(WORDS.map("".join), st.sampled_from([".txt", ".eml", ".tar.gz"]), st.binary(min_size=1))
def test_any_subject_and_file_name_make_a_sound_mail(words, suffix, content):
    message = Outgoing(Address("mail", "ada@a.example", "0" * 12), "key", file=File(f"a{words}{suffix}", content))
    raw = outbound.compose(message, "baton@example.org", "<id@example.org>", Thread(f"Re: {words}", ["<a@b>"]))
    mail = mime.parse(raw)
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) <= 998
    assert (mail["Bcc"], mail["To"], mail["In-Reply-To"]) == (None, "ada@a.example", "<a@b>")
    assert "".join(mime.words(mail["Subject"]).split()) == "".join(f"Re: {words}".split())
    [file] = mime.contents(mail).files
    assert file.content == content and file.name.endswith(suffix)
