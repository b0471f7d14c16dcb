"""The database. Query functions take an open transaction, so a caller commits several as one."""
