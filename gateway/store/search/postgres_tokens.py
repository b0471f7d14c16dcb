"""The token index on PostgreSQL, in place of SQLite's FTS5. Terms and ranking are the same on both."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import count

from gateway.store.database import Db
from gateway.store.prepared import execute

_SPELLINGS = {"json_each(": "search_each(", "CROSS JOIN": "JOIN", " IS ?": " IS NOT DISTINCT FROM ?"}
_NEWEST = (
    "ARRAY(SELECT t.id FROM search_token t WHERE {} "
    "AND t.id NOT IN (SELECT id FROM entry WHERE session_id = %(session)s AND id >= %(from)s) "
    "ORDER BY t.id DESC LIMIT {})"
)
# Unless the limit is hidden from it, the planner takes every token for a rare one, and sorts all of its rows.
_NEWEST_OF_EACH = (
    f"SELECT {_NEWEST.format('t.token = wanted.token', '(SELECT %(cap)s)')} "
    "FROM unnest(string_to_array(%(tokens)s, ' ')) WITH ORDINALITY wanted (token, place) ORDER BY place"
)


@cache
def translated(statement: str) -> str:
    """Translate a SQLite statement to PostgreSQL. Its parameters are named v1, v2 and so on."""
    for ours, theirs in _SPELLINGS.items():
        statement = statement.replace(ours, theirs)
    numbers = count(1)
    return re.sub(r"\?(\d*)", lambda mark: f"%(v{mark[1] or next(numbers)})s", statement)


def index(db: Db, passage_id: int, tokens: str) -> None:
    statement = "INSERT INTO search_token SELECT DISTINCT unnest(string_to_array(%(tokens)s, ' ')), %(id)s"
    execute(db.connection(), statement, {"tokens": tokens, "id": passage_id})


def unindex(db: Db, passage_id: int, tokens: str) -> None:
    statement = "DELETE FROM search_token WHERE token = ANY(string_to_array(%(tokens)s, ' ')) AND id = %(id)s"
    db.connection().exec_driver_sql(statement, {"tokens": tokens, "id": passage_id})


def newest(
    db: Db, searches: Sequence[Sequence[Sequence[str]]], hidden: tuple[str | None, int], cap: int
) -> list[list[int]]:
    """For each search, the newest passages that have all of its phrases, which are lists of tokens."""
    values: dict[str, object] = {"session": hidden[0], "from": hidden[1], "cap": cap}
    if all(len(phrases) == len(phrases[0]) == 1 for phrases in searches):  # as for every message, so it is prepared
        values["tokens"] = " ".join(phrases[0][0] for phrases in searches)
        return [ids for (ids,) in execute(db.connection(), _NEWEST_OF_EACH, values).rows]

    def value(text: str) -> str:
        values[name := f"v{len(values)}"] = text
        return f"%({name})s"

    def one(phrases: Sequence[Sequence[str]]) -> str:
        first, *others = (value(token) for phrase in phrases for token in phrase)
        pairs = (" ".join(token.partition(":")[2] for token in phrase) for phrase in phrases if len(phrase) > 1)
        conditions = [
            f"t.token = {first}",
            *(f"EXISTS (SELECT FROM search_token o WHERE o.token = {other} AND o.id = t.id)" for other in others),
            *(
                f"EXISTS (SELECT FROM search_passage p WHERE p.id = t.id AND strpos(p.terms, {value(f' {pair} ')}) > 0)"
                for pair in pairs
            ),
        ]
        return _NEWEST.format(" AND ".join(conditions), "%(cap)s")

    listed = ", ".join(f"({place}, {one(phrases)})" for place, phrases in enumerate(searches))
    return [ids for _, ids in sorted(map(tuple, db.connection().exec_driver_sql(f"VALUES {listed}", values)))]
