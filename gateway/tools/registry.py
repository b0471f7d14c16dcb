"""Every tool there is, in the order that models see them."""

from gateway.tools import files, search
from gateway.tools.tool import Tool

TOOLS: dict[str, Tool] = {
    tool.name: tool for tool in (files.read, files.write, files.edit, search.list_files, search.grep)
}
