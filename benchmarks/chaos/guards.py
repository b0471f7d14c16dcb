"""The source that is run: a copy, from which one guard can be taken out to show that its check can fail."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.chaos import checks

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Guard:
    checks: tuple[Callable, ...]
    path: str
    old: str
    new: str


GUARDS = {
    "send-retries": Guard(
        (checks.answered,),
        "gateway/sessions/delivery/sender.py",
        "if not isinstance(failure, TryAgain) or ",
        "if True or ",
    ),
    "inbox-order": Guard(
        (checks.in_order,),
        "gateway/store/inbox.py",
        'bindparam("key")).order_by(col(InboxRow.id))',
        'bindparam("key")).order_by(col(InboxRow.id).desc())',
    ),
    "reply-address": Guard(
        (checks.right_chat,),
        "gateway/sessions/runs/outcomes.py",
        "outbox.reply_id(run_id), work.address,",
        "outbox.reply_id(run_id), replace(work.address, thread=None),",
    ),
    "tool-journal": Guard(
        (checks.tools_once,),
        "gateway/agent/loop.py",
        "answer_all(unanswered_calls(journal.run_entries), cut_off=True)",
        "answer_all([call for entry in journal.run_entries for call in getattr(entry, 'calls', ())], cut_off=False)",
    ),
    "session-keys": Guard(
        (checks.private_requests, checks.private_chats),
        "gateway/routing/routes.py",
        'return "direct", place, f"direct:{origin.channel}:{user}"',
        'return "direct", "direct", "direct"',
    ),
    "repeat-mark": Guard(
        (checks.repeats_marked,),
        "gateway/sessions/delivery/sender.py",
        "buttons=buttons, unsure_since=_unsure_since(row)",
        "buttons=buttons, unsure_since=None",
    ),
    "preview-removal": Guard(
        (checks.previews_gone,),
        "gateway/sessions/delivery/cleaner.py",
        "await channel.delete(row.address, row.preview_id)",
        "pass",
    ),
}


def copy_source(folder, guard):
    """A copy also keeps edits to the checkout from reaching a long run at its next restart."""
    for package in ("gateway", "channels"):
        shutil.copytree(_ROOT / package, folder / package)
    if guard:
        source = (folder / guard.path).read_text()
        if (count := source.count(guard.old)) != 1:
            raise SystemExit(f"The patch no longer applies: {guard.path} has {guard.old!r} {count} times, not once.")
        (folder / guard.path).write_text(source.replace(guard.old, guard.new))
