import pytest

from gateway.agent.silence import is_silence
from gateway.sessions.delivery.preview import showable

SILENT = ["NO_REPLY", "no_reply", ' "NO_REPLY". ', "**NO_REPLY**", "`REPLY_SKIP`", "“Announce_Skip”!", "NO\\_REPLY\n"]


@pytest.mark.parametrize("reply", SILENT)
def test_silence_never_shows_at_any_point_of_its_stream(reply):
    assert is_silence(reply)
    assert {showable(reply[:length]) for length in range(len(reply) + 1)} == {""}


@pytest.mark.parametrize("reply", ["No reply came.", "No.", "NO_REPLY is my word for silence", "NO_REPLYING", "..."])
def test_other_replies_are_ordinary(reply):
    assert not is_silence(reply)


def test_a_preview_shows_whole_words_and_scripts_without_spaces():
    assert [showable("No, the key is sk-ab"), showable("你好世界")] == ["No, the key is …", "你好世界 …"]
