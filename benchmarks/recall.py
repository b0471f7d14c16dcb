"""Evidence recall@10 on LoCoMo (Maharana et al., 2024): python -m benchmarks.recall [FOLDER]"""

import argparse
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.stores import add_store_option, opened
from gateway.agent.models.entries import UserMessage
from gateway.store import search
from gateway.store.database import Db
from gateway.store.tables import EntryRow

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "locomo"
UNANSWERABLE = 5


def turns(conversation: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each turn's id, and the turn as a line for `baton sessions import`."""
    for session in takewhile(conversation.__contains__, (f"session_{number}" for number in count(1))):
        held_at = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in conversation[session]:
            content = " ".join(filter(None, (turn["text"], turn.get("blip_caption"))))
            yield turn["dia_id"], {"role": "user", "name": turn["speaker"], "content": content, "timestamp": held_at}


def questions(conversation: dict[str, Any]) -> Iterator[tuple[str, set[str]]]:
    for item in conversation["qa"]:
        # A few labels hold several ids in one string.
        evidence = set(re.findall(r"D\d+:\d+", " ".join(item["evidence"])))
        if evidence and item["category"] != UNANSWERABLE:
            yield item["question"], evidence


def load(db: Db, key: str, conversation: dict[str, Any]) -> dict[int | None, str]:
    """Each conversation is an audience of its own. Returns the turn id of each entry."""
    turn_ids = {}
    for turn_id, line in turns(conversation):
        entry = UserMessage(content=line["content"], name=line["name"], sent_at=line["timestamp"])
        row = EntryRow(session_key=key, session_id=key, audience=key, kind=entry.kind, entry=entry)
        db.add(row)
        db.flush()
        search.add(db, row, "main")
        turn_ids[row.id] = turn_id
    return turn_ids


def measure(db: Db, key: str, conversation: dict[str, Any], others: list[str]) -> dict[str, list[float]]:
    turn_ids = load(db, key, conversation)

    def share(hits: list[search.Hit], evidence: set[str]) -> float:
        return len(evidence & {turn_ids[hit.entry_id] for hit in hits}) / len(evidence)

    def recalled(message: str) -> list[search.Hit]:
        return search.recall(db, key, message, 3, agent_id=None, hidden=None)

    asked = list(questions(conversation))
    return {
        "find@10": [share(search.find(db, key, text, 10, session_key=key), evidence) for text, evidence in asked],
        "recall@3": [share(recalled(text), evidence) for text, evidence in asked],
        "unrelated": [bool(recalled(text)) for text in others],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    add_store_option(parser)
    options = parser.parse_args()
    folder = options.folder
    conversations = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    if not conversations:
        parser.error(f"no conversations (*.json) in {folder}")
    results = {}
    with opened(options.store) as store, store.transaction() as db:
        for key, conversation in conversations.items():
            others = [text for name, other in conversations.items() if name != key for text, _ in questions(other)]
            results[key] = measure(db, key, conversation, others)
    columns = ["find@10", "recall@3", "unrelated"]
    results["all"] = {name: [value for result in results.values() for value in result[name]] for name in columns}
    print("conversation  questions", *(f"{name:>10}" for name in columns))
    for key, result in results.items():
        print(f"{key:<12}  {len(result['find@10']):>9}", *(f"{mean(result[name] or [0]):>10.3f}" for name in columns))
    print("\nfind@10, recall@3: the share of a question's evidence in a search's, or automatic recall's, first hits")
    print("unrelated: the share of the other conversations' questions for which automatic recall offers anything")


if __name__ == "__main__":
    main()
