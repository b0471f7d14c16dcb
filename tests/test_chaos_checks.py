import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.chaos import checks
from benchmarks.chaos.guards import GUARDS
from benchmarks.chaos.traffic import Message, Speaker
from tests.loopback.platform import Place, Shown


@pytest.mark.parametrize(("replaced_later", "unanswered"), [(True, 0), (False, 1)])
def test_a_notice_answers_only_what_was_sent_before_it_was_written(replaced_later, unanswered):
    speaker = Speaker(SimpleNamespace(name="telegram"), Place("1", direct=True), None, "owner")
    shown, posts = Shown("9", "1", None, "It failed." if not replaced_later else "answer0 so far…"), []
    first = Message(0, speaker, "slow", time.monotonic())
    checks.Watched("telegram", posts, lambda moment: None).append(shown)
    second = Message(1, speaker, "doomed", time.monotonic())
    if replaced_later:
        shown.text = "It failed."
        shown.versions.append(shown.text)
    script = SimpleNamespace(run_of={0: 0, 1: 0}, started=set())
    assert len(list(checks.answered(checks.Evidence([first, second], posts, script, None)))) == unanswered


@pytest.mark.parametrize(("is_open", "left", "repeats"), [(True, 1, 0), (False, 0, 1)])
def test_a_stream_is_a_preview_until_it_is_finished(is_open, left, repeats):
    speaker, posts = Speaker(SimpleNamespace(name="slack"), Place("C1"), None, "owner"), []
    shown = checks.Watched("slack", posts, lambda moment: None, {("C1", "1")} if is_open else ())
    for id in "12":
        shown.append(Shown(id, "C1", None, "answer0"))
    evidence = checks.Evidence([Message(0, speaker, "slow", 0)], posts, SimpleNamespace(run_of={}), None)
    assert [len(list(check(evidence))) for check in (checks.previews_gone, checks.repeats_marked)] == [left, repeats]


@pytest.mark.parametrize(
    ("platform", "pause", "violations"), [("slack", (1, 3), 0), ("slack", (0, 1), 1), ("telegram", (1, 3), 1)]
)
def test_only_slacks_limit_on_history_lets_an_answer_overtake(platform, pause, violations):
    speaker, posts = Speaker(SimpleNamespace(name=platform), Place("D1", direct=True), None, "owner"), []
    checks.Watched(platform, posts, lambda moment: None).append(Shown("9", "D1", None, "answer1 answer0"))
    messages = [Message(0, speaker, "plain", 0), Message(1, speaker, "plain", 2)]
    evidence = checks.Evidence(messages, posts, SimpleNamespace(run_of={}), None, [pause])
    assert len(list(checks.in_order(evidence))) == violations


@pytest.mark.parametrize("name", GUARDS)
def test_each_guard_can_still_be_taken_out(name):
    assert (Path(__file__).parents[1] / GUARDS[name].path).read_text().count(GUARDS[name].old) == 1
