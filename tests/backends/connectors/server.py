"""A small MCP server without the SDK, so that it starts fast and can misbehave. Run it, or use `answer` over HTTP."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

OFFICE = {
    "create_issue": "Open a new issue in a repository",
    "close_issue": "Close an issue",
    "list_issues": "List the issues of a repository",
    "merge_pull_request": "Merge a pull request",
    "listBranches": "",
    "send_mail": "Send an email message",
    "read_mail": "Read an email message",
    "create_event": "Put a meeting in the calendar",
    "forecast": "Weather for a city",
    **{f"report_{number}": f"Figures of department {number}" for number in range(16)},
}
PAGE = 10
tools = {name: f"Test tool {name}" for name in ("echo", "give", "about", "hang", "die", "wait", "grow", "odd.name")}
HINTS = {"echo": {"readOnlyHint": True}, "about": {"idempotentHint": True}, "die": {"readOnlyHint": False}}


def answer(request):
    method, params = request["method"], request.get("params") or {}
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if method == "initialize":
        about = {"name": "test", "version": "1"}
        capabilities = {"tools": {}} if tools else {}
        return reply | {"result": {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": about}}
    if method == "tools/list" and tools:
        start = int(params.get("cursor", 0))
        page = [
            {"name": name, "description": text, "inputSchema": {"type": "object"}, "annotations": HINTS.get(name, {})}
            for name, text in list(tools.items())[start : start + PAGE]
        ]
        cursor = "0" if "--endless" in sys.argv else str(start + PAGE) if start + PAGE < len(tools) else None
        return reply | {"result": {"tools": page, **({"nextCursor": cursor} if cursor else {})}}
    if method == "tools/call" and "refuse" not in params["arguments"]:
        return reply | {"result": call(params["name"], params["arguments"])}
    return reply | {"error": {"code": -32602, "message": "Not like that"}}


def call(name, arguments):
    if name == "give":
        return arguments
    if name == "about":
        arguments = {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}
        print("asked about myself", file=sys.stderr, flush=True)
    if name == "die":
        os._exit(3)
    if name == "hang":
        child = subprocess.Popen(["sleep", "100"])
        Path("hanging.tmp").write_text(f"{os.getpid()} {child.pid}")
        Path("hanging.tmp").rename("hanging")
        time.sleep(100)
    if name == "wait":
        Path(f"waiting-{arguments['for']}").touch()
        while not Path(arguments["for"]).exists():
            time.sleep(0.01)
    if name == "grow":
        tools["grown"] = "A new tool"
        send({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    return {"content": [{"type": "text", "text": json.dumps(arguments)}]}


def send(message):
    os.write(1, json.dumps(message).encode() + b"\n")


def main():
    with open("starts", "a") as starts:
        print(os.getpid(), file=starts)
    if Path("broken").exists():
        sys.exit(Path("broken").read_text())
    if Path("mute").exists():
        time.sleep(100)
    if "--stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "--office" in sys.argv or "--empty" in sys.argv:
        tools.clear()
        tools.update(OFFICE if "--office" in sys.argv else {})
    if "--noisy" in sys.argv:
        print("Listening on stdio", flush=True)
        print("x" * 200_000, *range(1000), sep="\n", file=sys.stderr, flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            threading.Thread(target=lambda request=request: send(answer(request))).start()
        elif request["method"] == "notifications/cancelled":
            Path("cancelled").touch()


if __name__ == "__main__":
    main()
