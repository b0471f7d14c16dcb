"""The dashboard. A page is a function from the store to a template's values; an action is safe to repeat."""
