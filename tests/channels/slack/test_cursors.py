from decimal import Decimal

from channels.slack.cursors import MAX_THREADS, Cursors
from tests.loopback.host import RecordingHost


def test_an_old_thread_is_let_go_only_once_its_chat_has_no_gap():
    cursors = Cursors(RecordingHost(), {"since": "1"})
    cursors.track("quiet", "2", "2", ours=True)
    for number in range(10, 10 + MAX_THREADS["thread"]):
        cursors.track("busy", str(number), str(number), ours=True)
    cursors.advance("busy", ["500"])
    assert cursors.threads("quiet") == ["2"]
    cursors.advance("quiet", ["500"])
    assert cursors.threads("quiet") == []


def test_a_threads_own_mark_is_dropped_once_the_floor_has_passed_it():
    cursors = Cursors(RecordingHost(), {"since": "1"})
    cursors.note_read("chat", "2", Decimal(100))
    cursors.note_read("chat", "3", Decimal(490))
    cursors.advance("chat", ["500"])
    assert [cursors.read_up_to("chat", thread) for thread in "23"] == [0, 490]
