"""The token index on PostgreSQL, in place of SQLite's FTS5. Terms and ranking are the same on both."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import count

from gateway.store.database import Db

_SPELLINGS = {"json_each(": "search_each(", "CROSS JOIN": "JOIN", " IS ?": " IS NOT DISTINCT FROM ?"}


@cache
def translated(statement: str) -> str:
    """Translate a SQLite statement to PostgreSQL. Its parameters are named v1, v2 and so on."""
    for ours, theirs in _SPELLINGS.items():
        statement = statement.replace(ours, theirs)
    numbers = count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"%(v{mark[1] or next(numbers)})s", statement)


def index(db: Db, passage_id: int, tokens: str) -> None:
    statement = "INSERT INTO search_token SELECT DISTINCT unnest(string_to_array(%(tokens)s, ' ')), %(id)s"
    db.connection().exec_driver_sql(statement, {"tokens": tokens, "id": passage_id})


def unindex(db: Db, passage_id: int, tokens: str) -> None:
    statement = "DELETE FROM search_token WHERE token = ANY(string_to_array(%(tokens)s, ' ')) AND id = %(id)s"
    db.connection().exec_driver_sql(statement, {"tokens": tokens, "id": passage_id})


def newest(
    db: Db, shelf: int, searches: Sequence[Sequence[tuple[str, ...]]], hidden: tuple[str | None, int], cap: int
) -> list[list[int]]:
    """For each search, the newest passages that have all of its phrases."""
    values: dict[str, object] = {"session": hidden[0], "from": hidden[1], "cap": cap}

    def value(text: str) -> str:
        values[name := f"v{len(values)}"] = text
        return f"%({name})s"

    def one(phrases: Sequence[tuple[str, ...]]) -> str:
        first, *others = (value(f"{shelf}:{term}") for phrase in phrases for term in phrase)
        conditions = [
            f"t.token = {first}",
            "t.id NOT IN (SELECT id FROM entry WHERE session_id = %(session)s AND id >= %(from)s)",
            *(f"EXISTS (SELECT FROM search_token o WHERE o.token = {other} AND o.id = t.id)" for other in others),
            *(
                f"EXISTS (SELECT FROM search_passage p WHERE p.id = t.id AND strpos(p.terms, {value(pair)}) > 0)"
                for pair in (f" {' '.join(phrase)} " for phrase in phrases if len(phrase) > 1)
            ),
        ]
        return (
            f"ARRAY(SELECT t.id FROM search_token t WHERE {' AND '.join(conditions)} ORDER BY t.id DESC LIMIT %(cap)s)"
        )

    listed = ", ".join(f"({place}, {one(phrases)})" for place, phrases in enumerate(searches))
    return [ids for _, ids in sorted(map(tuple, db.connection().exec_driver_sql(f"VALUES {listed}", values)))]
