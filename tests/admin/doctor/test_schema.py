import json
import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from gateway.config import ConfigError, load_config
from gateway.config.json_schema import json_schema
from tests.test_docs import EXAMPLES, ROOT

VALIDATOR = Draft7Validator(json_schema())
GOOD = [
    "",
    "owner: telegram:1\nchannels:\n  telegram: {allowFrom: 123, groups: [-100, '7', null]}\n  slack:",
    "agents:\nbudget:\nweb: ''\nbindings:",
    "agents: {list: {id: 7, tools: {allow: read}}}",
    "web:\n  port: ${PORT:-80}\n  enabled: ${ON:-no}\nbudget: {usdPerDay: '1.5'}",
    "max_concurrent_runs: 3\nbindings: [{agent_id: main, match: {peer: {kind: DM, id: 5}}}]",
    "sandbox: {mode: off, network: yes, env: {A: 1, B: null}}",
    "sandbox: {mode: false, network: 0}",
    "models: {a: &a {model: x/y, params: {any: [1, {b: 2}]}}, b: {<<: *a}}",
    "cron: [{id: a, at: 2031-01-05T09:00:00, text: hi}]",
]
BAD = [
    "agent: {}",
    "channels: {telegram: {tokn: x}}",
    "agents: {list: [{id: a, tools: {alow: read}}]}",
    "agents: {list: {id: a, oops: 1}}",
    "agents: {list: [{description: no id}]}",
    "agents: [a]",
    "channels: {telegram: {dmPolicy: everybody}}",
    "web: {port: many}",
    "web: {port: 70000}",
    "web: {enabled: perhaps}",
    "web: text",
    "maxConcurrentRuns: 1.5",
    "timezone: [UTC]",
]


def errors(text):
    # Plain YAML has no place for a variable's braces inside [] or {}.
    data = YAML(typ="safe", pure=True).load(re.sub(r"\$\{(.*?)\}", r"$«\1»", text))
    as_json = json.dumps(data, default=str, ensure_ascii=False).replace("$«", "${").replace("»", "}")
    return [error.message for error in VALIDATOR.iter_errors(json.loads(as_json))]


async def test_the_command_prints_a_valid_schema_that_takes_the_shipped_file_and_the_docs(cli):
    printed = json.loads(await cli("schema"))
    Draft7Validator.check_schema(printed)
    assert printed == VALIDATOR.schema
    assert printed["properties"]["maxConcurrentRuns"]["default"] == 64
    for text in [(ROOT / "agents.yaml").read_text(), *(example.values[0] for example in EXAMPLES)]:
        assert errors(text) == [], text


def test_it_agrees_with_the_loader(tmp_path):
    path = tmp_path / "agents.yaml"
    for text in GOOD:
        path.write_text(text)
        assert load_config(path) and errors(text) == [], text
    for text in BAD:
        path.write_text(text)
        with pytest.raises(ConfigError):
            load_config(path)
        assert errors(text), text
