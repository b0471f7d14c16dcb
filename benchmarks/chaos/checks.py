"""The promises, judged by what the platforms showed, what the model was sent and what is in the workspace."""

import time
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.chaos.traffic import tags
from tests.loopback.platform import Shown

MARK = "(possible repeat)"
_FOLLOW_UPS = {"child": ("child", "result"), "job": ("job", "rang")}


class Versions(list):
    """Takes the place of a post's `versions`, to learn when it was last edited."""

    edited_at = None

    def append(self, text):
        super().append(text)
        self.edited_at = time.monotonic()


@dataclass
class Post:
    platform: str
    shown: Shown
    at: float
    open_streams: Container = ()

    @property
    def room(self):
        return self.platform, self.shown.chat, self.shown.thread

    @property
    def written_at(self):
        """A stream can be finished for messages that were sent after it first showed."""
        return self.shown.versions.edited_at or self.at

    @property
    def is_marked(self):
        return self.shown.text.startswith(MARK)

    @property
    def is_preview(self):
        return self.shown.text.endswith("…") or (self.shown.chat, self.shown.id) in self.open_streams

    def __str__(self):
        return f"post {self.shown.id} in {self.room}: {self.shown.text[:100]!r}"


class Watched(list):
    """Takes the place of a platform's `shown`, to learn of each post before the gateway gets its receipt."""

    def __init__(self, platform, posts, reached, open_streams=()):
        self._platform, self._posts, self._reached, self._open_streams = platform, posts, reached, open_streams

    def append(self, shown):
        super().append(shown)
        shown.versions = Versions(shown.versions)
        self._posts.append(Post(self._platform, shown, time.monotonic(), self._open_streams))
        self._reached("before a receipt")


class Evidence:
    def __init__(self, messages, posts, script, workspace, slack_pauses=()):
        self.messages, self.posts, self.script, self.workspace = messages, posts, script, workspace
        self.slack_pauses = slack_pauses
        self.answers, self.follow_ups, self.notices = defaultdict(list), defaultdict(list), []
        for post in (post for post in posts if not post.shown.deleted):
            answered = tags(post.shown.text, "answer")
            followed = set(tags(post.shown.text, "child", "result", "job", "rang"))
            for number in answered:
                self.answers[number].append(post)
            for number in followed:
                self.follow_ups[number].append(post)
            if not (answered or followed or post.is_preview):
                self.notices.append(post)
        self.answer_to = {
            n: post for n, posts in self.answers.items() for post in reversed(posts) if not post.is_preview
        }
        self.notice_to, self.spare_notices = self._match_notices()

    def _match_notices(self):
        """A notice names no message. It stands for one run: the messages that the model was last asked together."""
        spare, of_run, of_message = defaultdict(list), {}, {}
        for notice in sorted(self.notices, key=lambda notice: notice.is_marked):
            spare[notice.room].append(notice)
        for message in (message for message in reversed(self.messages) if message.number not in self.answer_to):
            run = self.script.run_of.get(message.number, message.number)
            later = [notice for notice in spare[message.room] if notice.written_at > message.sent_at]
            if run not in of_run and later:
                of_run[run] = max(later, key=lambda notice: (not notice.is_marked, notice.written_at))
                spare[message.room].remove(of_run[run])
            if run in of_run:
                of_message[message.number] = of_run[run]
        return of_message, [notice for notices in spare.values() for notice in notices]


def answered(evidence):
    """Every message got an answer or a failure notice, and every child and job reported"""
    for message in evidence.messages:
        number = message.number
        if number not in evidence.answer_to and number not in evidence.notice_to:
            yield f"{message} got nothing; the model {'saw' if number in evidence.script.run_of else 'never saw'} it"
        is_owed = number in evidence.script.started or (message.kind in _FOLLOW_UPS and number in evidence.answer_to)
        if is_owed and all(post.is_preview for post in evidence.follow_ups.get(number, ())):
            yield f"the {message.kind} of {message} never reported"


def in_order(evidence):
    """Each person's answers came in the order of their messages"""
    rooms = defaultdict(list)
    for number, post in sorted(evidence.answer_to.items()):
        message = evidence.messages[number]
        position = post.at, tags(post.shown.text, "answer").index(number)
        rooms[message.room, message.speaker.person].append((position, message, post))
    for answers in rooms.values():
        for (position, message, post), (next_position, next_message, next_post) in pairwise(answers):
            if next_position < position and not _passed_catch_up(evidence, next_message, next_post):
                yield f"{next_message} was answered before message {message.number}: {next_post}, then {post}"


def _passed_catch_up(evidence, message, answer):
    """While Slack's rate limit keeps missed messages from being read, a new one is meant to go first."""
    pauses = evidence.slack_pauses if answer.platform == "slack" else ()
    return any(start < answer.at and message.sent_at < end for start, end in pauses)


def right_chat(evidence):
    """Answers and reports went to the chat and thread that asked"""
    for number, posts in [*evidence.answers.items(), *evidence.follow_ups.items()]:
        message = evidence.messages[number]
        yield from (f"{message} got {post}" for post in posts if post.room != message.room)


def tools_once(evidence):
    """No tool call ran twice"""
    for tally in evidence.workspace.glob("*.txt"):
        if len(tags(text := tally.read_text(), "step")) > 1:
            yield f"the edit of {evidence.messages[int(tally.stem)]} ran more than once: {text!r}"


def private_requests(evidence):
    """No model request held text of two audiences"""
    return evidence.script.mixed


def private_chats(evidence):
    """No chat was shown text of another audience, even for a moment"""
    audiences = {message.room[:2]: message.speaker.audience for message in evidence.messages}
    for post in evidence.posts:
        for number in set(tags(" ".join(post.shown.versions))):
            if evidence.messages[number].speaker.audience != audiences.get(post.room[:2]):
                yield f"text of {evidence.messages[number]} is in {post}"


def repeats_marked(evidence):
    """Every duplicate is marked as one"""
    for posts in [*evidence.answers.values(), *evidence.follow_ups.values()]:
        whole = [post for post in posts if not post.is_preview]
        yield from (f"{post} repeats {whole[0]}" for post in whole[1:] if not post.is_marked)
    yield from (f"{post} is a notice too many" for post in evidence.spare_notices if not post.is_marked)


def previews_gone(evidence):
    """No preview was left on Slack or Discord"""
    # Telegram has no way to find a message whose receipt was lost.
    findable = (post for post in evidence.posts if post.platform != "telegram")
    yield from (f"{post} was left" for post in findable if post.is_preview and not post.shown.deleted)


CHECKS = (answered, in_order, right_chat, tools_once, private_requests, private_chats, repeats_marked, previews_gone)
