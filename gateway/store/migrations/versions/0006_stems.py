"""Snowball's stems differ from the earlier ones. The search index is rebuilt once, by 0017."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
