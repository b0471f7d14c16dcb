import pytest

from gateway.backends.sandbox.coding_agents import keys

MAIN, CODER = "{id: main}", "id: coder, runtime: acp, command: opencode"


@pytest.mark.parametrize(
    ("agents", "more", "words"),
    [
        (f"{MAIN}, {{id: coder, runtime: acp}}", "", "needs a command"),
        (f"{MAIN}, {{id: coder, command: opencode}}", "", "only with `runtime: acp`"),
        (f"{MAIN}, {{id: coder, runtime: apc}}", "", "acp"),
        (f"{{{CODER}}}, {MAIN}", "", "can't be the default"),
        (f"{MAIN}, {{{CODER}, default: true}}", "", "can't be the default"),
        (f"{MAIN}, {{{CODER}}}", "bindings: [{agentId: coder}]", "can only be spawned"),
        (f"{MAIN}, {{{CODER}}}", "worlds: [{id: w, agentId: coder}]", "can only be spawned"),
    ],
)
def test_a_coding_agent_has_a_command_and_is_only_a_child(errors, agents, more, words):
    [error] = errors(f"agents: {{list: [{agents}]}}\n{more}")
    assert words in error


def test_a_coding_agent_needs_no_model_and_says_so(load):
    config = load(f"agents: {{list: [{{{CODER}, model: a/b}}, {{id: main, default: true, model: c/d}}]}}")
    [warning] = config.warnings
    assert "does nothing" in warning and config.named_models == ["c/d"]


KEY = "k3y-0f-the-gateway-1234"


@pytest.mark.parametrize(
    ("use", "is_refused"),
    [
        (f"models: {{m: {{model: openai/x, apiKey: {KEY}}}}}", True),
        (f"models: {{m: {{model: openai/x, apiKey: {KEY}, apiBase: 'https://llm.example.com/v1'}}}}", True),
        (f"models: {{m: {{model: openai/x, apiKey: {KEY}, apiBase: 'http://localhost:8000/v1'}}}}", False),
        (f"web: {{token: {KEY}}}", True),
        (f"database: 'postgresql://baton:{KEY}@db/baton'", True),
        (f"tools: {{webSearch: {{provider: brave, apiKey: {KEY}}}}}", True),
        ("", False),
    ],
)
@pytest.mark.parametrize("given", ["sandbox: {env: {SETTINGS: 'key=%s'}}", "args: [--key, %s]"])
def test_a_key_of_the_gateways_is_found_wherever_it_is_given(load, use, given, is_refused):
    config = load(f"agents: {{list: [{MAIN}, {{{CODER}, {given % KEY}}}]}}\n{use}")
    assert bool(keys.why_refused(config, config.agent_by_id["coder"])) == is_refused
