import json

import pytest

from gateway.config import load_config
from gateway.sessions.context.importing import BadImport, implied_by, read_lines

CHAT = [{"role": "user", "content": "Grüße"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture
def config(tmp_path):
    (tmp_path / "agents.yaml").write_text("agents: {list: [{id: main, model: openai/gpt-4o}]}")
    return load_config(tmp_path / "agents.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_every_layout_gives_the_same_messages(config, encoding):
    lines = "\r\n".join(map(json.dumps, CHAT))
    for text in (lines, json.dumps(CHAT), "\n" + json.dumps(CHAT, indent=2), json.dumps({"messages": CHAT}, indent=1)):
        assert [line.entry.content for line in read_lines(config, text.encode(encoding))] == ["Grüße", "Hello"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (json.dumps([*CHAT, {"role": "cook", "content": ""}], indent=2), "item 3: role"),
        (json.dumps([CHAT[0], "hello"]), "item 2: each message"),
        (json.dumps(CHAT, indent=2).replace('"Hello"', "Hello"), "line 8: this is not JSON"),
        ('\n{"role": "user", "content": "a"\n{"role": "user", "content": "b"}', "line 2: this is not JSON"),
        ("[]", "no messages"),
    ],
)
def test_what_is_wrong_is_named(config, text, why):
    with pytest.raises(BadImport, match=why):
        read_lines(config, text.encode())


def test_a_subscribers_topic_implies_their_own_audience(config):
    key = "agent:main:telegram:group:-1:topic:"
    assert implied_by(config, key + "direct-7")["audience"] == "group:telegram:-1:thread:direct-7"
    assert implied_by(config, key + "7")["audience"] == "group:telegram:-1"


@pytest.mark.parametrize("timestamp", ["0001-01-01T00:00:00+02:00", "9999-12-31T23:59:59-08:00"])
def test_a_time_at_either_end_of_the_calendar_is_none(config, timestamp):
    lines = read_lines(config, json.dumps([message | {"timestamp": timestamp} for message in CHAT]).encode())
    assert [line.at for line in lines] == [None, None]
