import pytest

from gateway.agent.silence import ends_in_silence, is_silence, without_silence
from gateway.sessions.delivery.preview import showable

SILENT = ["NO_REPLY", "no_reply", ' "NO_REPLY". ', "**NO_REPLY**", "`REPLY_SKIP`", "“Announce_Skip”!", "NO\\_REPLY\n"]
SILENT += ["HEARTBEAT_OK", "Heartbeat_ok."]


@pytest.mark.parametrize("reply", SILENT)
def test_silence_never_shows_at_any_point_of_its_stream(reply):
    assert is_silence(reply)
    assert {showable(reply[:length]) for length in range(len(reply) + 1)} == {""}


@pytest.mark.parametrize("reply", ["No reply came.", "No.", "NO_REPLY is my word for silence", "NO_REPLYING", "..."])
def test_other_replies_are_ordinary(reply):
    assert not is_silence(reply)


def test_a_preview_shows_whole_words_and_scripts_without_spaces():
    assert [showable("No, the key is sk-ab"), showable("你好世界")] == ["No, the key is …", "你好世界 …"]


@pytest.mark.parametrize(
    ("reply", "shown", "is_final"),
    [
        ("Four.\n\nNO_REPLY\n", "Four.", True),
        ("Four.\r\n**HEARTBEAT_OK**", "Four.", True),
        ("NO_REPLY\n\n    code\nREPLY_SKIP\nMore.", "    code\nMore.", False),
        ("NO_REPLY\nHEARTBEAT_OK", "", True),
        ("```\nNO_REPLY\n```", "", True),
        ("Say:\n```\nNO_REPLY\n```\nNO_REPLY", "Say:\n```\nNO_REPLY\n```", True),
        ("Say:\n~~~\nNO_REPLY\n~~~", None, False),
        ("Say:\n```\nNO_REPLY", None, False),
        ("Say:\n\n    NO_REPLY", None, False),
        ("The words:\n- NO_REPLY\n- HEARTBEAT_OK", None, False),
        ("All is well, so I would say HEARTBEAT_OK", None, False),
    ],
)
def test_a_marker_on_a_line_of_its_own(reply, shown, is_final):
    assert without_silence(reply) == (reply if shown is None else shown)
    assert (ends_in_silence(reply), is_silence(reply)) == (is_final, shown == "")
