from datetime import UTC, datetime

import pytest

from gateway.config.schedule import ScheduleError, parse

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)


def read(text):
    return parse(schedule=None, every=None, at=text, zone="Europe/Berlin", now=NOW).value[:16]


READINGS = {
    "2027-01-05T09:00": [
        *("2027/01/05 09:00", "2027.1.5 9:00", "2027-1-5 9:00", "2027-01-05 9am", "2027/01/05T09:00", "20270105 9:00"),
        *("5 Jan 2027 9am", "5th of January 2027 at 9 a.m.", "9am on Jan 5th, 2027", "05-Jan-2027 09:00:00"),
        *("Tue, 05 Jan 2027 08:00:00 +0000", "Tues 05.01.2027 9h", "5. Jan. 2027, 9.00", "5JAN2027 9AM"),
        *("5 Jan 2027 8am UTC", "5 Jan 2027 10:00 GMT+2", "2027-01-05 03:00 -05:00", "2027 Jan 5 - 9am"),
        *("5 Jan 2027 3am America/New_York", "2027-01-05 17:00 (asia/tokyo)", "3d20h", "in 3 days and 20 hours"),
    ],
    "2027-01-05T21:30": ["January 5, 2027 at 9:30 PM", "5 Jan 2027 9.30pm", "2027-01-05 21.30", "5 Jan 2027 21h30"],
    "2027-01-13T00:00": ["13.01.2027 0:00", "01/13/2027 12am", "13-1-2027 00:00", "0:00 13.01.2027"],
    "2027-05-05T12:00": ["05.05.2027 12:00", "5 May 2027 noon", "5/5/2027 12pm"],
    "2027-01-02T12:00": ["tomorrow at noon", "12:00 Tomorrow"],
    "2027-03-28T03:00": ["28 March 2027 2:30am"],
}
REFUSALS = {
    "5 January 2028 or 1 May 2028": ["05.01.2028 09:00", "05/01/2028", "5-1-2028 9am", "9am 1/5/2028", "5 1 2028 9:00"],
    "no time of day": ["13.01.2027", "5 Jan 2027", "tomorrow"],
    "no year in four digits": ["5 Jan 9am", "5 Jan 27 9am", "05/01/28 09:00", "5 Jan 0027 9am"],
    "no date": ["9am", "Friday 9:00"],
    "not a valid date": ["Jan 2027 9am", "30 Feb 2027 9am", "2027/13/01 9:00", "5 Jan 2027 9", "5 Jan 2027 9:00-10:00"],
    "not a valid time": ["5 Jan 2027 25:00", "5 Jan 2027 13pm", "5 Jan 2027 9:00 +30"],
    "Name the zone in full": ["5 Jan 2027 9am CST", "2027-01-05 09:00 cet"],
    "Unknown time zone": ["5 Jan 2027 9am Europe/Berlim"],
    "5 January 2027 is a Tuesday": ["Mon 5 Jan 2027 9am"],
    "'midnight' in": ["5 Jan 2027 midnight"],
    "not one of the units": ["3 months"],
    "in the past": ["5 Jan 2026 9am"],
}


@pytest.mark.parametrize("moment", READINGS)
def test_a_date_is_read_as_people_type_it(moment):
    assert {text: read(text) for text in READINGS[moment]} == dict.fromkeys(READINGS[moment], moment)


@pytest.mark.parametrize(("text", "why"), [(text, why) for why, texts in REFUSALS.items() for text in texts])
def test_nothing_is_guessed(text, why):
    with pytest.raises(ScheduleError, match=why):
        read(text)
