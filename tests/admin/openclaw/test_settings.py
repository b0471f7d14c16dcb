"""Reading the config, and its models, tools, servers and jobs."""

import pytest

from gateway.agent.models.endpoint import resolve
from gateway.agent.policy import decide
from gateway.tools.registry import TOOLS

DAILY = {"kind": "cron", "expr": "0 8 * * *", "tz": "Asia/Tokyo"}
TELEGRAM = {"telegram": {"botToken": "123456:telegram-token", "allowFrom": ["1"], "groups": {"-5": {}}}}


def usable(config, agent="main", role="owner", action="allow"):
    layers = [config.agent_by_id[agent].tools]
    return {name for name, tool in TOOLS.items() if decide(tool, layers, role, False).action == action}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json5_includes_and_variables_are_read_as_people_save_them(old, encoding):
    text = """// mine
    { $include: ['parts/a.json5', "parts/b.json5"], env: {vars: {WHO: '2', SPARE: 'x'}}, fancy: {new: 1},
      agents: {defaults: {userTimezone: 'Europe/Paris', blockStreaming: true,},}, }"""
    old.write("openclaw.json", text.replace("\n", "\r\n").encode(encoding))
    old.write("parts/a.json5", "{channels: {telegram: {$include: './bot.json5', historyLimit: 5}}}")
    old.write("parts/bot.json5", "{botToken: '${BOT}', allowFrom: [1]}")
    old.write("parts/b.json5", "{channels: {telegram: {allowFrom: ['${WHO}']}}, agents: {defaults: {model: 'xai/g'}}}")
    old.write(".env", 'export BOT="123456:from-dotenv"\r\n'.encode(encoding))
    config = old.run()
    assert (config.channels["telegram"].token, config.channels["telegram"].allow_from) == (
        "123456:from-dotenv",
        (*"12",),
    )
    assert (config.timezone, config.default_agent.model) == ("Europe/Paris", "xai/g")
    for key in ("fancy", "agents.defaults.blockStreaming", "channels.telegram.historyLimit", "SPARE", "XAI_API_KEY"):
        assert key in old.report.partition("Not brought")[2]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{\nagents: [}", "line 2"),
        ("[]", "one object"),
        ("{$include: 'openclaw.json'}", "circle"),
        ("{tools: {$include: 'gone.json'}}", "gone.json"),
        ("{channels: {telegram: {groupPolicy: 'open', groups: ['-1']}}}", "channels.telegram.groups must be an object"),
        (" " * 2**21 + "{}", "2 MB"),
    ],
    ids=range(6),
)
def test_a_config_that_cannot_be_read_stops_the_import(old, text, error):
    old.write("openclaw.json", text)
    old.run(status=1)
    assert error in old.report and not old.target.parent.exists()


def test_secrets_of_every_form_go_to_dotenv_and_no_program_is_run(old, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "shell-9f8e7d")
    old.write("vault.json", {"a/b": {"c": "file-9f8e7d"}})
    old.write("token.txt", "123456:file-token\n")
    old.insert("secret_store_entries", "team", "STORED", "store-9f8e7d", None)
    odd = 'it\'s \\ a ${HOME} #9f8e7d\n"x"'
    env = {
        "A": {"source": "env", "id": "FROM_SHELL"},
        "B": {"source": "file", "provider": "vault", "id": "/a~1b/c"},
        "C": {"source": "store", "id": "STORED"},
        "D": {"source": "exec", "provider": "run", "id": "x"},
        "E": "${UNSET}",
        "odd_name": odd.replace("$", "$$"),
    }
    args = ["--api-key", "arg-9f8e7d", "postgres://me:pw9f8e7d@db/x", "--id=${FROM_SHELL}", "$PLAIN"]
    providers = {"vault": {"source": "file", "path": "~/.openclaw/vault.json"}}
    providers["run"] = {"source": "exec", "command": "/usr/bin/touch", "args": [str(old.folder / "ran")]}
    remote = {"url": "https://mcp.example.org/?token=url9f8e7d", "headers": {"X-Api-Key": "header-9f8e7d"}}
    remote |= {"transport": "sse", "toolFilter": {"exclude": ["drop_*"]}}
    config = old.imported(
        channels={"telegram": {"tokenFile": "token.txt"}},
        secrets={"providers": providers},
        mcp={"servers": {"My Db": {"command": "db", "args": args, "env": env}, "remote": remote, "bad": {}}},
    )
    local, remote = config.mcp_servers["my-db"], config.mcp_servers["remote"]
    assert [local.env[name] for name in env] == ["shell-9f8e7d", "file-9f8e7d", "store-9f8e7d", "", "", odd]
    assert local.args == (*args[:3], "--id=shell-9f8e7d", "$PLAIN") and remote.headers == {"X-Api-Key": "header-9f8e7d"}
    assert (remote.type, remote.exclude_tools, config.default_agent.mcp) == ("sse", ("drop_*",), ("my-db", "remote"))
    assert config.channels["telegram"].token == "123456:file-token" and not (old.folder / "ran").exists()
    assert "9f8e7d" not in old.target.read_text() + old.report and config.env_path.stat().st_mode & 0o077 == 0
    assert old.says("env.D", "runs none") and old.says("env.E", "UNSET") and old.says("servers.bad", "command or url")


def test_models_keep_their_servers_keys_and_fallbacks(either):
    either.logins(
        a={"type": "api_key", "provider": "google", "key": "google-key-1"},
        b={"type": "api_key", "provider": "anthropic", "key": "anthropic-key-1"},
        c={"type": "oauth", "provider": "openai-codex", "access": "oauth-token-1"},
    )
    own = {"a": {"type": "api_key", "provider": "anthropic", "key": "work-key-1"}}
    either.write("agents/work/agent/auth-profiles.json", {"profiles": own})
    listed = [{"id": "org/big", "contextWindow": 32000, "cost": {"input": 1, "output": 2}}]
    local = {"baseUrl": "http://127.0.0.1:9/v1", "apiKey": "local-key-1", "api": "openai-completions", "models": listed}
    defaults = {"model": {"primary": "local/org/big", "fallbacks": ["Flash", "anthropic/opus", "odd/x"]}}
    defaults["models"] = {"google/flash": {"alias": "flash"}}
    config = either.imported(
        models={"providers": {"local": local, "odd": {"baseUrl": "http://127.0.0.1:9", "api": "github-copilot"}}},
        agents={"defaults": defaults, "list": [{"id": "main"}, {"id": "Work", "model": "anthropic/opus"}]},
    )
    found = [[resolve(name, config) for name in agent.models] for agent in config.agents.list]
    assert [[(each.litellm_name, each.api_key) for each in models] for models in found] == [
        [("openai/org/big", "local-key-1"), ("gemini/flash", "google-key-1"), ("anthropic/opus", "anthropic-key-1")],
        [("anthropic/opus", "work-key-1")],
    ]
    alias = config.models[config.default_agent.model]
    assert (alias.api_base, alias.context_window, alias.price.output) == (local["baseUrl"], 32000, 2)
    assert either.says("OAuth") and either.says("odd/x", "github-copilot")
    assert "oauth-token-1" not in config.env_path.read_text()


@pytest.mark.parametrize(
    ("top", "own", "has", "lacks"),
    [
        ({"profile": "minimal"}, {}, "session_status", "read exec message memory_write"),
        ({"profile": "messaging", "alsoAllow": ["read"]}, {}, "message sessions_send read", "write exec cron"),
        ({"profile": "coding"}, {}, "exec edit web_fetch cron memory_write", "browser message"),
        ({"profile": "unheard-of"}, {}, "", "read session_status"),
        ({"deny": ["Bash"]}, {"deny": ["automations", "apply_patch"]}, "read", "exec cron edit"),
        ({"allow": ["group:web", "read"]}, {"allow": ["web_*", "exec", "browser"]}, "web_fetch", "browser read exec"),
        ({"deny": ["group:ui", "read", "sessions_spawn"]}, {}, "web_fetch", "browser grep list send_file agent_spawn"),
        ({"deny": ["group:memory"]}, {}, "write", "memory_search memory_write"),
        ({"toolsBySender": {"id:7": {"deny": ["group:fs"]}}}, {}, "exec", "read write"),
        ({"byProvider": {"anthropic": {"deny": ["exec"]}, "openai": {"deny": ["read"]}}}, {}, "read", "exec"),
        ({"exec": {"security": "deny"}, "web": {"fetch": {"enabled": False}}}, {}, "read", "exec process web_fetch"),
        ({"web": {"fetch": {"ssrfPolicy": {"blockedHostnames": ["*.example.com"]}}}}, {}, "browser", "web_fetch"),
        ({"subagents": {"tools": {"deny": ["exec"]}}}, {}, "exec", "sessions_spawn agent_spawn"),
        ({"message": {"crossContext": {"allowWithinProvider": False}}}, {}, "read", "message"),
    ],
)
def test_tool_rules_all_hold(old, top, own, has, lacks):
    config = old.imported(tools=top, agents={"list": [{"id": "main", "model": "anthropic/opus", "tools": own}]})
    assert usable(config) >= {*has.split()} and usable(config).isdisjoint(lacks.split())


def test_a_browsers_host_list_and_a_memory_switch_deny_their_tools(old):
    hosts = {"ssrfPolicy": {"hostnameAllowlist": ["example.com"]}}
    tools = usable(old.imported(browser=hosts, memory={"search": {"enabled": False}}))
    assert tools & {"browser", "memory_search", "web_fetch"} == {"web_fetch"} and old.says("ssrfPolicy", "denied")


@pytest.mark.parametrize(
    ("agents", "visibility", "between", "sees"),
    [
        ("a", "agent", {}, "own"),
        ("ab", "agent", {"enabled": True}, "spawned"),
        ("ab", "all", {"enabled": False}, "spawned"),
        ("ab", "all", {"enabled": True, "allow": ["b"]}, "spawned"),
        ("ab", "all", {"enabled": True}, "own"),
    ],
)
def test_an_agent_sees_another_agents_sessions_only_if_it_did(old, agents, visibility, between, sees):
    tools = {"sessions": {"visibility": visibility}, "agentToAgent": between}
    config = old.imported(tools=tools, agents={"list": [{"id": id} for id in agents]})
    assert config.default_agent.sandbox.session_tools_visibility == sees
    assert old.says("sessionToolsVisibility") == (sees == "spawned")


def test_openrouters_own_model_keeps_its_id_and_an_unknown_provider_is_named(old):
    config = old.imported(agents={"defaults": {"model": {"primary": "openrouter/auto", "fallbacks": ["kimi/k3"]}}})
    assert resolve(config.default_agent.model, config).model == "openrouter/auto" and old.says("kimi/k3", "no address")


def test_a_chats_rules_narrow_its_agent_and_sandboxes_and_approvals_are_kept(old):
    old.write("exec-approvals.json", {"agents": {"main": {"security": "allowlist", "ask": "on-miss"}}})
    telegram = TELEGRAM["telegram"] | {"groups": {"-5": {"tools": {"deny": ["write", "db__drop-all"]}}}}
    boxed = {"id": "boxed", "sandbox": {"mode": "all", "workspaceAccess": "ro"}, "subagents": {"allowAgents": ["main"]}}
    config = old.imported(
        channels={"telegram": telegram},
        agents={
            "list": [
                {"id": "main"},
                {"id": "family", "tools": {"allow": ["group:fs", "db__get", "db__drop-all"]}},
                boxed,
            ]
        },
        bindings=[{"agentId": "family", "match": {"channel": "telegram", "peer": {"kind": "group", "id": "-5"}}}],
        mcp={"servers": {"db": {"command": "db"}}},
    )
    main, family, boxed = config.agents.list
    assert "write" in usable(config) - usable(config, "family") and old.says("groups.-5.tools", "wherever family")
    assert [each for each in family.tools.allow if "__" in each] == ["db__get"] and "db__drop?all" in family.tools.deny
    assert usable(config, action="ask") == {"exec"} and "cron" not in usable(config, role="guest")
    assert "web_fetch" not in usable(config, "boxed") and boxed.sandbox.workspace_access == "ro"
    assert (main.sandbox.mode, main.subagents.allow_agents, family.subagents.allow_agents) == (
        "auto",
        ("main",),
        ("family",),
    )


def test_jobs_keep_their_times_and_chats_and_those_that_must_not_fire_stay_behind(either):
    announce = {"mode": "announce", "channel": "telegram"}
    payload = {"kind": "agentTurn", "message": "Sum up:\n  ${TODAY} # all", "model": "opus"}
    either.job("Daily brief", DAILY, payload=payload, delivery=announce | {"to": "-5:topic:7"})
    either.job("Daily brief!", {"kind": "every", "everyMs": 5_400_000}, delivery={"mode": "none"})
    event = {"kind": "systemEvent", "text": "Remind me."}
    either.job("later", {"kind": "at", "at": "2099-01-01T09:00:00"}, payload=event, sessionTarget="main")
    left = {
        "off": (DAILY, {"enabled": False}),
        "ran": ({"kind": "at", "at": "2020-01-01T09:00:00Z"}, {"state": {"lastRunAtMs": 1}}),
        "upkeep": (DAILY, {"declarationKey": "skill-review:main"}),
        "seconds": ({"kind": "cron", "expr": "*/5 * * * * *"}, {}),
        "watch": ({"kind": "on-exit"}, {}),
        "nonsense": ({"kind": "cron", "expr": "99 * * * *"}, {}),
        "elsewhere": (DAILY, {"delivery": {"mode": "announce", "channel": "signal", "to": "+15550123"}}),
        "limited": (DAILY, {"payload": payload | {"toolsAllow": ["read"]}}),
    }
    for name, (schedule, more) in left.items():
        either.job(name, schedule, **more)
    daily, every, later = either.imported(channels=TELEGRAM).cron
    assert (daily.id, daily.schedule, daily.timezone) == ("daily-brief", "0 8 * * *", "Asia/Tokyo")
    assert (daily.message, daily.deliver.chat, daily.deliver.thread) == (payload["message"], "-5", "7")
    assert (every.id, every.every, every.deliver.channel) == ("daily-brief-2", "90m", "terminal")
    assert (later.at, later.session, later.message, later.text) == (
        "2099-01-01T09:00:00+00:00",
        "chat",
        "Remind me.",
        None,
    )
    not_brought = either.report.partition("Not brought")[2]
    assert all(f"job {name}: " in not_brought for name in left) and "payload.model" in not_brought


@pytest.mark.parametrize(
    ("checklist", "beat", "when"),
    [
        ("# Heartbeat\n\n```markdown\n# Keep this empty\n```\n<!-- a\nb -->\n- [ ]\n", {}, None),
        ("- Check the mail", {"every": "0m"}, None),
        ("- Check the mail", {}, "30m"),
        ("- Check the mail", {"every": "2h", "activeHours": {"start": "21:30", "end": "03:00"}}, "0 22,0,2 * * *"),
    ],
)
def test_a_heartbeat_comes_only_with_something_on_its_list(either, checklist, beat, when):
    if either.newer:
        either.job("beat", DAILY, declarationKey="heartbeat:main")
        either.insert("cron_job_scratch", "id-beat", checklist)
    else:
        either.write("workspace/HEARTBEAT.md", checklist)
    jobs = either.imported(agents={"defaults": {"heartbeat": beat | {"prompt": "Look, or say HEARTBEAT_OK."}}}).cron
    assert [job.every or job.schedule for job in jobs] == [when] * bool(when) and either.says("heartbeat of main")
    for job in jobs:
        assert job.session == "chat" and "say NO_REPLY" in job.message and "Check the mail" in job.message
