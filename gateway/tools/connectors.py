"""What a run gets of MCP servers besides their tools: `mcp_resource`, and the gate for resources and prompts."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from gateway.agent.policy import Verdict
from gateway.agent.tool import ApprovalCheck, Output, Tool, ToolError
from gateway.backends.connectors.server import Server
from gateway.tools.tool import ToolContext, tool

RESOURCE = "mcp_resource"


def resource_tool(servers: Sequence[Server], listed: Sequence[Server], gate: Callable[[Server], Verdict]) -> Tool:
    """Make the tool for a run. Its description names the `listed` servers, and each call passes its server's gate."""

    def permitted(name: str) -> tuple[Server, Verdict]:
        # A model may know a server only by the prefix of its tools.
        server = next((each for each in servers if name in (each.name, each.prefix.removesuffix("__"))), None)
        if server is None:
            raise ToolError(f"No server {name!r} has resources. These do: {names}.")
        if (verdict := gate(server)).action == "deny":
            raise ToolError(f"Refused: the resources of {server.name} are not allowed here, as {verdict.reason}.")
        return server, verdict

    async def check_approval(_context: ToolContext, arguments: dict[str, Any]) -> ApprovalCheck:
        _, verdict = permitted(arguments["server"])
        return ApprovalCheck(needs_approval=verdict.reason if verdict.action == "ask" else "")

    async def mcp_resource(
        context: ToolContext, server: str, uri: Annotated[str | None, "Leave out to list them"] = None
    ) -> Output:
        found, _ = permitted(server)
        return await (found.read_resource(uri) if uri else found.list_resources())

    names = ", ".join(server.name for server in listed)
    mcp_resource.__doc__ = f"Read a resource of an MCP server. Servers: {names}."
    return tool(group="mcp", repeatable=True, looks_up=True, check_approval=check_approval)(mcp_resource)
