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
