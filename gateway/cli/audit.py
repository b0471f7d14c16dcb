"""baton audit"""

from typing import Annotated

import typer

from gateway.cli.shared import ConfigOption, JsonOption, config_of, print_rows, transaction


def audit(
    limit: Annotated[int, typer.Option(min=1)] = 200,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List approvals, denials and refused calls, the newest first."""
    from gateway.store import approvals

    config = config_of(config_path)
    with transaction(config) as db:
        rows = [
            {"at": row.created_at, "event": row.event, "tool": row.tool, "sender": row.sender, "by": row.decided_by}
            | {"channel": row.channel, "chat": row.chat_label, "thread": row.thread, "sessionKey": row.session_key}
            | {"detail": row.detail, "arguments": row.arguments if as_json else row.arguments[:80]}
            for row in approvals.audit(db, limit)
        ]
    columns = ["at", "event", "tool", "sender", "by", "sessionKey", "detail", "arguments"]
    print_rows(config, rows, columns, as_json, "Nothing has been asked or refused.")
