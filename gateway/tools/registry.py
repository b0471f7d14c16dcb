"""The registry of built-in and plug-in tools, in the order that models see them."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from gateway.agent.policy import decide
from gateway.agent.tool import Tool
from gateway.config import ToolSettings, platforms, plugins
from gateway.config.values import plugin_tools
from gateway.routing import Role
from gateway.tools import (
    browser,
    children,
    cron,
    files,
    handoff,
    memory,
    message,
    pull_request,
    search,
    send_file,
    sessions,
    shell,
    skills,
    web,
)

log = logging.getLogger(__name__)


def _from_plugins() -> Iterator[Tool]:
    plugins.report_skipped(plugins.CHANNELS, platforms.entry_points())
    plugins.report_skipped(plugins.TOOLS, plugin_tools())
    for name, point in plugin_tools().items():
        try:
            if not isinstance(found := plugins.load(point), Tool):
                raise plugins.BrokenPlugin(f"{point.value} is not a function under @tool")
            found = replace(found, name=name, is_plugin=True)
            _ = found.schema  # a signature that has none would otherwise fail every run
        except Exception as error:
            log.error("The plug-in %s is skipped: %s", name, error)
        else:
            yield found


TOOLS: dict[str, Tool] = {
    tool.name: tool
    for tool in (
        *(files.read, files.write, files.edit, search.list_files, search.grep),
        *(send_file.send_file, skills.skill, shell.exec_command, shell.process, pull_request.pull_request),
        *(web.web_fetch, web.web_search, browser.browser, cron.cron),
        *(memory.memory_write, memory.memory_search, memory.pin, handoff.handoff),
        *(children.sessions_spawn, children.agent_spawn, children.session_manage, children.agents_list),
        *(sessions.sessions_send, sessions.sessions_list, sessions.sessions_history, sessions.session_status),
        message.message,
        *_from_plugins(),
    )
}


def permitted_names(tools: ToolSettings, role: Role, in_group: bool, team_shell: bool = False) -> list[str]:
    """List the tools that are not denied, including those that need approval."""
    return [name for name, tool in TOOLS.items() if decide(tool, [tools], role, in_group, team_shell).action != "deny"]
