"""The advice for a binding that leaves some of what it names closed."""

import pytest

TOPIC = {"channel": "telegram", "peer": {"id": -5}, "thread": 42}


@pytest.mark.parametrize(
    ("channel", "matches", "advice"),
    [
        ({}, [{"guildId": 30}], ["discord: groups: [30]"]),
        ({"groups": ["C1"]}, [{"teamId": "T1", "peer": {"kind": "group"}}], ["slack: groups: [C1, T1]"]),
        ({}, [TOPIC], ["telegram: groups: [-5]"]),
        ({}, [{"peer": {"id": -5}, "thread": 42}], ["telegram: groups: [-5]", "support: groups: [-5]"]),
        ({}, [{"peer": {"id": 10}, "roles": [40]}], ["discord: groups: [10]"]),
        ({}, [TOPIC, {"channel": "support", "peer": {"id": -5}}], ["telegram: groups: [-5]"]),
        ({}, [TOPIC, {"peer": {"id": -5}}], []),
        ({"groups": [-5, 30]}, [TOPIC, {"guildId": 30}, {"guildId": 30, "peer": {"id": 10}, "roles": [40]}], []),
        ({"groupPolicy": "open"}, [TOPIC, {"guildId": 30}], []),
        ({"groupPolicy": "disabled"}, [TOPIC, {"guildId": 30}], []),
        ({}, [{"guildId": 30, "roles": [40]}, {"teamId": "T1", "peer": {"kind": "direct"}}, {"thread": 42}], []),
    ],
)
def test_the_line_to_add(configured, channel, matches, advice):
    config = configured(channel, bindings=[{"agentId": "a", "match": match} for match in matches])
    assert [warning.partition("under channels.")[2] for warning in config.warnings] == advice
