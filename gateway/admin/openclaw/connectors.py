"""Translates MCP servers and the search engine."""

import re

from gateway.admin.openclaw.plan import Data, Plan, fault_in, present
from gateway.admin.openclaw.section import Section
from gateway.admin.openclaw.source import Source
from gateway.config import McpServer

_SECRET_OPTION = re.compile(r"(?i)(key|token|secret|password|auth\w*|header)(=|:|$)")
_KEY = re.compile(r"(?:^|[/=])(?=[\w-]*\d)[\w-]{20,}")
"""Some services take their key in a URL's path, or as a bare argument."""


def mcp_servers(source: Source, plan: Plan) -> Data:
    servers: Data = {}
    for written, server in source.config.section("mcp", "servers").entries().items():
        name = re.sub(r"[^a-z0-9_-]", "-", written.lower())  # the prefix by which OpenClaw's tool rules know it
        name = name if name[:1].isalpha() else f"mcp-{name}"
        if server.flag("enabled") is False or server.flag("disabled"):
            server.leave("it is switched off")
        elif name in servers or not re.fullmatch(r"(?=.{,30}$)[a-z0-9]+([_-][a-z0-9]+)*", name):
            server.leave("under this name, the tool rules might miss its tools; add it under a short, plain one")
        elif server.section("oauth").peek("identity") == "per-requester":
            server.leave("each person had a login of their own, and in Baton all share one")
        elif fault := fault_in(McpServer, settings := _as_written(server)):
            server.leave(fault)
        else:
            servers[name] = _without_secrets(source, plan, name, server, settings)
            plan.report.bring(f"MCP server {name}")
            if str(source.root) in str(settings) or "/.openclaw" in str(settings):
                plan.report.change(server.name(), "it names a path in OpenClaw's folder. Move that before deleting it")
            if server.text("auth") == "oauth":
                server.leave(f"a login can't be brought. Run `baton mcp login {name}`", "auth")
    return servers


def _as_written(server: Section) -> Data:
    is_local, tools = bool(server.text("command")), server.section("toolFilter")
    transport, milliseconds = server.text("transport") or server.text("type"), server.number("requestTimeoutMs")
    if is_local:
        folder = server.text("cwd") or server.text("workingDirectory")
        own = {"command": [server.text("command")], "args": server.texts("args") or None, "cwd": folder or None}
    else:
        own = {"url": server.text("url") or None, "type": "sse" if transport == "sse" else None}
    lists = {"include_tools": tools.texts("include") or None, "exclude_tools": tools.texts("exclude") or None}
    return present(own | lists | {"timeout": min(milliseconds / 1000, 3600) if milliseconds else None})


def _without_secrets(source: Source, plan: Plan, name: str, server: Section, settings: Data) -> Data:
    if "url" in settings:
        known = {"": settings["url"]} if _KEY.search(settings["url"]) else server.variables_in("url")
        settings["url"] = plan.unless_secret(f"mcp_{name}_url", settings["url"], known)
    else:
        settings["command"] = settings["command"][0]
    before = ""
    for at, word in enumerate(settings.get("args", ())):
        follows_option = before.startswith("-") and "=" not in before and _SECRET_OPTION.search(before)
        is_secret = follows_option or (re.search("[=:]", word) and _SECRET_OPTION.search(word))
        has_key = _KEY.search(word) and ("://" in word or "/" not in word)  # a path or a package is none
        known = {"": word} if is_secret or has_key else server.variables_in("args")
        settings["args"][at], before = plan.unless_secret(f"mcp_{name}_arg_{at + 1}", word, known), word
    key = "headers" if "url" in settings else "env"
    values = server.section(key)
    hidden = {each: plan.secret(f"mcp_{name}_{each}", source.secret(values, each)) for each in values.data}
    return present(settings | {key: hidden})


def web_search(source: Source, plan: Plan) -> Data:
    search = source.config.section("tools", "web", "search")
    if search.peek("enabled") is False or search.peek("provider") not in (None, "brave"):
        return {}
    plugin = source.config.section("plugins", "entries", "brave", "config", "webSearch")
    key = source.secret(plugin, "apiKey") or source.secret(search, "apiKey")
    if not (key := key or (source.own_variables.get("BRAVE_API_KEY", "") and source.variable("BRAVE_API_KEY"))):
        return {}
    plan.report.bring("web search by Brave")
    return {
        "web_search": {"provider": search.text("provider") or "brave", "api_key": plan.secret("brave_api_key", key)}
    }
