"""Several processes on one PostgreSQL store: who leads, who runs which session, and what they tell each other."""
