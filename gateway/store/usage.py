"""What model calls have cost."""

from dataclasses import dataclass
from typing import Any

from sqlmodel import col, func, select

from gateway.store.database import Db
from gateway.store.tables import CallRow


@dataclass(frozen=True)
class Spend:
    calls: int = 0
    tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0

    @property
    def cost_text(self) -> str:
        if self.unpriced_calls == self.calls > 0:
            return "price unknown"
        return f"${self.cost:.4f}" + (
            f" and {self.unpriced_calls} calls of unknown price" if self.unpriced_calls else ""
        )


def _totals() -> list[Any]:
    return [
        func.count(),
        func.coalesce(func.sum(col(CallRow.input_tokens) + CallRow.output_tokens), 0),
        func.coalesce(func.sum(CallRow.cached_tokens), 0),
        func.coalesce(func.sum(CallRow.cost), 0.0),
        func.count() - func.count(col(CallRow.cost)),
    ]


def spend_by(db: Db, column: Any, *conditions: Any) -> dict[str, Spend]:
    rows = db.exec(select(*[column, *_totals()]).where(*conditions).group_by(column))
    return {row[0]: Spend(*row[1:]) for row in rows}


def spend(db: Db, *conditions: Any) -> Spend:
    return Spend(*db.exec(select(*_totals()).select_from(CallRow).where(*conditions)).one())
