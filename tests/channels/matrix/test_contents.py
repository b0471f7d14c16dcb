"""Each kind of event that people send, and how a reply is written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels.matrix.contents import contents_of
from channels.matrix.render import split

FILE = {"url": "mxc://example.test/abc", "info": {"mimetype": "image/png", "size": 5}}
STABLE_POLL = {"question": {"m.text": [{"body": "Lunch?"}]}, "answers": [{"m.text": [{"body": "Soup"}]}]}
POLL = {"question": {"org.matrix.msc1767.text": "Lunch?"}, "answers": [{"org.matrix.msc1767.text": "Soup"}]}


@pytest.mark.parametrize(
    ("kind", "content", "expected"),
    [
        ("m.room.message", {"msgtype": "m.emote", "body": "waves"}, ["*waves*"]),
        ("m.room.message", {"msgtype": "m.image", "body": "a.png", **FILE}, ["", "a.png: "]),
        ("m.room.message", {"msgtype": "m.video", "body": "see", "filename": "a.mp4", **FILE}, ["see", "a.mp4: "]),
        (
            "m.room.message",
            {"msgtype": "m.location", "body": "Home", "geo_uri": "geo:1,2"},
            ["", "location: 1,2 (Home)"],
        ),
        ("m.room.message", {"msgtype": "org.example.new", "body": "its fallback"}, ["its fallback"]),
        ("m.room.message", {"msgtype": "x"}, ["", "message: It is of the kind 'x', and has no text."]),
        ("m.sticker", {"body": "A cat", **FILE}, ["", "sticker: A cat"]),
        ("m.poll.start", {"m.poll": STABLE_POLL}, ["", "poll: Lunch? Options: Soup"]),
        ("org.matrix.msc3381.poll.start", {"org.matrix.msc3381.poll.start": POLL}, ["", "poll: Lunch? Options: Soup"]),
        ("org.matrix.msc3672.beacon_info", {"live": True}, ["", "live location: Its position is not passed on."]),
        ("m.call.invite", {"call_id": "1"}, ["", "call: Calls can't be taken."]),
        ("m.reaction", {"m.relates_to": {"key": "👍"}}, None),
        ("m.room.message", {}, None),
        ("m.room.encrypted", {}, None),
    ],
)
def test_each_kind_reaches_the_model(kind, content, expected):
    contents = contents_of(kind, content)
    assert (contents and [contents.text, *(f"{each.name}: {each.text}" for each in contents.attachments)]) == expected


@pytest.mark.parametrize(
    ("body", "html", "text"),
    [
        ("call __init__", "call <strong>init</strong>", "call __init__"),
        ("pay 10 20", "pay <del>10</del> <b>20</b>", "pay ~~10~~ **20**"),
        ("the plan", '<a href="https://example.org/?a=1&amp;b">the plan</a>', "[the plan](https://example.org/?a=1&b)"),
        ("a b", "<table><tr><td>a</td><td>b</td></tr></table>", "| a | b |"),
        ("x y", '<ol start="3"><li><s>x</s></li><li>y</ol>', "3. ~~x~~\n4. y"),
        ("> <@a:b> old\n> more\n\nnew", '<mx-reply><a href="https://x.example">In reply to</a></mx-reply>new', "new"),
        ("> my own quote\n\nnew", "", "> my own quote\n\nnew"),
    ],
)
def test_formatting_that_carries_meaning_survives(body, html, text):
    reply = {"m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}}
    assert contents_of("m.room.message", {"body": body, "formatted_body": html, **reply}).text == text


KEYS = "body msgtype file info url filename formatted_body itemtypes size duration m.poll answers question m.text"
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["m.file", "m.location", "<![x", "<a href><li></ol>", "</>&#x;"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)


@settings(max_examples=60)
@given(
    st.sampled_from(["m.room.message", "m.sticker", "m.poll.start"]),
    st.dictionaries(st.sampled_from(KEYS.split()), VALUES, min_size=1),
)
def test_a_malformed_message_is_still_passed_on(kind, content):
    contents = contents_of(kind, content)
    assert contents.text or contents.attachments


def test_html_that_the_parser_gives_up_on_leaves_the_body():
    assert contents_of("m.room.message", {"body": "words", "formatted_body": "<b>a</b><![x y]>"}).text == "words"


@pytest.mark.parametrize(
    ("markdown", "html"),
    [
        ("2*3*4 and __init__ <b>", "2*3*4 and __init__ &lt;b&gt;"),
        ("![x](https://example.org/a.png)", '<a href="https://example.org/a.png">x</a>'),
        ("1. a\n3. b", '<ol start="1"><li>a</li></ol><ol start="3"><li>b</li></ol>'),
        ("| a |\n|---|\n| 1 |", "<table><thead><tr><th>a</th></tr></thead><tbody><tr><td>1</td></tr></tbody></table>"),
    ],
)
def test_a_reply_means_what_the_model_wrote(markdown, html):
    assert [part.text for part in split(markdown)] == [html]
