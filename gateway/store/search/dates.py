"""Dates as search labels, so that "in May 2023" favours what was said then. Month names are English."""

import re

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|(?:nov|dec)(?:ember)?"
)
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    rf"\b(?:(in|of|last|this|during|since) |{_DAY} (?:of )?)?({_MONTH})\b\.?(?: {_DAY}\b)?(?:,? (\d{{4}})\b)?"
)
_NUMERIC = re.compile(r"(?<!\d)(\d{4})[-/年](\d\d?)(?:[-/月](\d\d?))?(?!\d)")
_YEAR = re.compile(r"\b(?:in|of|during) (\d{4})\b")


def labels_of(iso_time: str | None) -> str:
    """The labels of a time's date, each with a space after it. They are not stored, so a change needs a `rebuild`."""
    if not iso_time:
        return ""
    year, month, day = map(int, iso_time[:10].split("-"))
    return f"@{year} @{year}-{month} @-{month} @-{month}-{day} "


def labels_in(folded_text: str) -> list[str]:
    """The labels of the dates that a text mentions."""
    dates = _NUMERIC.findall(folded_text)
    for preposition, day_before, month, day_after, year in _WRITTEN.findall(folded_text):
        if preposition or day_before or day_after or year:  # alone, "may" and "march" are verbs
            dates.append((year, _MONTHS.index(month[:3]) + 1, day_before or day_after))
    labels = [f"@{year}" for year in _YEAR.findall(folded_text)]
    for year, month, day in dates:
        labels.append(f"@{year}-{int(month)}")
        if day:
            labels.append(f"@-{int(month)}-{int(day)}")
    return labels
