"""Blocks as servers' READMEs write them for other clients."""

import json
from urllib.parse import urlsplit

import jsonschema
import pytest
from mcp import types

from channels.commands import parse_command
from gateway.agent.tool import ToolError
from gateway.backends.connectors.prompts import arguments_for, server_called
from gateway.backends.connectors.results import resource_output
from gateway.config import ConfigError, load_config
from gateway.config.json_schema import json_schema
from tests.loopback.mcp import serving

URL = "https://mcp.example.com/mcp"
NPX = ["npx", "-y", "server"]


@pytest.fixture
def load(tmp_path):
    def load(block, name="docs"):
        written = {"mcpServers": {name: block}, "agents": {"defaults": {"mcp": [name]}}}
        (tmp_path / "agents.yaml").write_text(json.dumps(written))
        config = load_config(tmp_path / "agents.yaml")
        jsonschema.validate(written, json_schema())
        return config

    return load


@pytest.mark.parametrize(
    ("block", "kind"),
    [
        ({"type": "streamableHttp", "url": URL, "disabled": False, "autoApprove": []}, "http"),
        ({"type": "streamable-http", "transport": "http", "url": URL, "alwaysAllow": []}, "http"),
        ({"transport": "streamable_http", "url": URL, "description": "Docs"}, "http"),
        ({"transportType": "SSE", "url": URL, "env": {}}, "sse"),
        ({"type": "remote", "url": URL, "enabled": True, "oauth": {}}, "auto"),
        ({"serverUrl": URL}, "auto"),
        ({"url": URL, "oauth": False, "timeout": 0}, "auto"),
        ({"url": URL, "auth": "oauth"}, "auto"),
        ({"url": URL, "auth": {"type": "none"}, "oauth": {"enabled": True}}, "auto"),
        ({"transport": {"type": "sse", "url": URL}}, "sse"),
        ({"httpUrl": URL, "trust": False, "tools": ["*"]}, "auto"),
    ],
)
def test_remote_blocks(load, block, kind):
    config = load(block)
    server = config.mcp_servers["docs"]
    assert (server.type, server.url, server.is_on, config.warnings) == (kind, URL, True, ())


@pytest.mark.parametrize(
    "block",
    [
        {"type": "stdio", "command": "npx", "args": NPX[1:], "env": {"KEY": "${env:KEY}"}, "timeout": 60},
        {"type": "local", "command": NPX, "environment": {"KEY": "7"}, "timeout": 60_000},
        {"transport": {"type": "stdio", "command": NPX, "env": {"KEY": "{env:KEY}"}}, "tool_timeout_sec": 60},
        {"command": {"path": "npx", "args": NPX[1:], "env": {"KEY": "7"}}, "settings": {}, "timeout": 60},
        {"source": "custom", "command": "npx -y server", "env": {"KEY": 7}, "timeout": "60"},
        {"command": "npx", "args": ["-y", "${NOTHING:-}", "server"], "env": {"KEY": "${input:key}"}, "timeout": 60},
    ],
)
def test_local_blocks(load, block, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "7")
    server = load(block).mcp_servers["docs"]
    assert (server.words(tmp_path), server.env, server.call_seconds) == (NPX, {"KEY": "7"}, 60)


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ({"type": "sse", "command": "x"}, "type sse needs url"),
        ({"type": "stdio", "url": URL}, "type stdio needs command"),
        ({"type": "websocket", "url": URL}, "unknown type 'websocket'"),
        ({"command": "x", "envFile": "absent.env"}, "absent.env.*can't be read"),
        ({"command": "x", "auth": "t0ken"}, "tokens with url"),
        ({"url": URL, "transport": {"url": URL}}, "duplicate 'url'"),
        ({"url": URL, "cwd": "."}, "cwd go with command"),
        ({"url": URL, "disabeld": True}, "did you mean 'disabled'"),
    ],
)
def test_blocks_that_cannot_work(load, block, error):
    with pytest.raises(ConfigError, match=error) as raised:
        load(block)
    assert "channel" not in str(raised.value)


@pytest.mark.parametrize(
    "block",
    [
        {"auth": "t0ken-0f-m1ne"},
        {"auth": {"type": "bearer", "token": "t0ken-0f-m1ne"}},
        {"authorization_token": "Bearer t0ken-0f-m1ne"},
        {"requestInit": {"headers": {"Authorization": "Bearer t0ken-0f-m1ne"}}},
    ],
)
def test_a_token_becomes_the_header_and_a_secret(load, block):
    config = load({"url": URL, "timeout": 0} | block)
    server = config.mcp_servers["docs"]
    assert server.all_headers == {"Authorization": "Bearer t0ken-0f-m1ne"} and "t0ken-0f-m1ne" in config.secrets
    assert server.has_own_authorization and server.call_seconds is None


def test_auth_may_name_an_oauth_client(load):
    oauth = (
        load({"url": URL, "auth": {"CLIENT_ID": "a", "CLIENT_SECRET": "b", "scopes": ["c"]}}).mcp_servers["docs"].oauth
    )
    assert (oauth.client_id, oauth.client_secret, oauth.scopes) == ("a", "b", ("c",))


def test_an_env_file_and_an_editors_variables(load, tmp_path):
    (file := tmp_path / "db.env").write_text("API_KEY=k3y-0f-the-f1le\r\nMODE=file\r\n", encoding="utf-8-sig")
    block = {"command": "db", "args": ["${workspaceFolder}${/}data", "$${userHome}"], "env": {"MODE": "own"}}
    config = load(block | {"envFile": "${workspaceFolder}/db.env"})
    server = config.mcp_servers["docs"]
    assert server.args == (f"{tmp_path}/data", "${userHome}")
    assert server.env == {"API_KEY": "k3y-0f-the-f1le", "MODE": "own"}
    assert "k3y-0f-the-f1le" in config.secrets and file in config.obeyed_files


@pytest.mark.parametrize(
    "section",
    [
        {"servers": {"b": {"url": URL}}, "inputs": [{"id": "key"}]},
        {"mcp": {"servers": {"b": {"url": URL}}, "inputs": []}},
        {"mcp": {"b": {"type": "remote", "url": URL}}, "$schema": "https://example.com/config.json"},
        {"context_servers": {"b": {"url": URL}}, "servers": None},
    ],
)
def test_other_clients_sections_add_to_ours(tmp_path, section):
    (tmp_path / "agents.yaml").write_text(json.dumps(written := section | {"mcpServers": {"a": {"url": URL}}}))
    assert sorted(load_config(tmp_path / "agents.yaml").mcp_servers) == ["a", "b"]
    jsonschema.validate(written, json_schema())


def test_an_empty_argument_keeps_its_place_and_keys_are_secrets(load, tmp_path):
    assert load({"command": "db", "args": ["-p", "", "-v"]}).mcp_servers["docs"].words(tmp_path) == [
        "db",
        "-p",
        "",
        "-v",
    ]
    assert "s3cr3t-of-mine" in load({"url": URL, "oauth": {"clientId": "a", "clientSecret": "s3cr3t-of-mine"}}).secrets
    assert "s3cr3t-of-mine" in load({"command": "db", "environment": {"DB_KEY": "s3cr3t-of-mine"}}).secrets
    with pytest.raises(ConfigError, match="the variable DOCS_KEY is not set"):
        load({"url": URL, "headers": {"Authorization": "Bearer ${input:docs-key}"}})


@pytest.mark.parametrize(
    ("kind", "blob", "shown"),
    [("text/plain", "aGk=", "\nhi\n"), ("application/ld+json", "e30=", "\n{}\n"), ("text/csv", "/w==", "left out")],
)
def test_a_resource_that_is_text_in_base64_is_read(kind, blob, shown):
    contents = [types.BlobResourceContents(uri="wiki://a", mime_type=kind, blob=blob)]
    assert shown in resource_output(types.ReadResourceResult(contents=contents)).text


def test_another_clients_approvals_change_nothing(load):
    config = load({"url": URL, "autoApprove": ["search"], "trust": True})
    assert config.default_agent.tools == load({"url": URL}).default_agent.tools
    assert ["is ignored" in warning for warning in config.warnings] == [True, True]


async def test_cwd_is_where_it_starts_and_where_its_script_is_protected(connect, stdio, load, tmp_path):
    (tmp_path / "there").mkdir()
    hub = connect({"a": stdio(type="stdio", cwd="there"), "b": stdio(cwd="nowhere")})
    assert (await hub.json("a__about"))["cwd"] == str(tmp_path / "there")
    assert await hub.connectors.check("b") == f"its cwd is not a folder: {tmp_path / 'nowhere'}"
    assert load({"command": "node index.js", "cwd": "there"}).obeyed_files == (tmp_path / "there" / "index.js",)


async def test_names_filters_and_switches(connect, stdio):
    narrowed = stdio(includeTools=["echo", "d*"], disabledTools=["die"])
    hub = connect({"maker.docs-mcp-server": narrowed, "off": stdio(disabled=True), "too": stdio(enabled=False)})
    assert list(await hub.tools()) == ["maker_docs-mcp-server__echo"]
    assert len(hub.starts) == 1


async def test_timeout_limits_a_call(connect, stdio):
    with pytest.raises(ToolError, match=r"within 0\.1 s"):
        await connect({"a": stdio(timeout=0.1)}).call("a__wait", **{"for": "never"})


@pytest.mark.long
@pytest.mark.parametrize(
    ("transport", "path", "kind"),
    [("sse", "/events", "sse"), ("sse", "/events", "auto"), ("sse", "/sse", "auto"), ("http", "/sse", "auto")],
)
async def test_the_transport_is_taken_or_found(connect, transport, path, kind):
    async with serving(transport, path=path) as url:
        hub = connect({"wiki": {"type": kind, "url": url}, "lost": {"type": kind, "url": f"{url}/x"}})
        assert await hub.json("wiki__add", a=2, b=3) == 5
        assert "HTTP 404" in await hub.connectors.check("lost")


@pytest.mark.long
async def test_no_call_is_lost_to_an_sse_server_that_has_restarted(connect):
    async with serving("sse") as url:
        hub = connect({"wiki": {"type": "sse", "url": url}}, first_retry=0)
        await hub.tools()
    assert "can't be reached" in await hub.connectors.check("wiki")
    async with serving("sse", port=urlsplit(url).port):
        assert await hub.json("wiki__add", a=2, b=3) == 5


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("Home", {"page": "Home"}),
        ("Home what's  wrong\nwith it", {"page": "Home", "focus": "what's  wrong\nwith it"}),
        ('"Main Page" "the tone"', {"page": "Main Page", "focus": "the tone"}),
        ("focus=“the tone” Main Page", {"page": "Main Page", "focus": "the tone"}),
        ("a=b page=Home", {"page": "Home", "focus": "a=b"}),
    ],
)
def test_a_prompts_arguments(typed, values):
    declared = [types.PromptArgument(name="page", required=True), types.PromptArgument(name="focus")]
    assert arguments_for(types.Prompt(name="review", arguments=declared), typed) == (values, "")


@pytest.mark.parametrize("server", ["maker.docs-mcp-server", "Maker_docs-mcp-server", "maker_docs_mcp_server"])
def test_a_prompts_server_may_be_typed_in_any_of_its_forms(load, server):
    config = load({"url": URL}, "maker.docs-mcp-server")
    command = parse_command(f"/{server}__summarise-the-page now")
    assert server_called(config, config.default_agent, command.name) == ("maker.docs-mcp-server", "summarise-the-page")
