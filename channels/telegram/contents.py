"""What a message holds besides its words, as attachments: files, and descriptions of the things that have none."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from telegram import Message

from channels.telegram.words import Json
from channels.types import Attachment, AttachmentKind

# With the name and type of a file that comes without them. An animation is also a document, so the first match wins.
_FILES: dict[str, tuple[AttachmentKind, str, str | None]] = {
    "animation": ("video", "animation.mp4", "video/mp4"),
    "photo": ("image", "photo.jpg", "image/jpeg"),
    "live_photo": ("video", "live photo.mp4", "video/mp4"),
    "voice": ("audio", "voice.ogg", "audio/ogg"),
    "voice_note": ("audio", "voice.ogg", "audio/ogg"),
    "audio": ("audio", "audio.mp3", "audio/mpeg"),
    "video": ("video", "video.mp4", "video/mp4"),
    "video_note": ("video", "video note.mp4", "video/mp4"),
    "document": ("file", "document", None),
    "sticker": ("image", "sticker.webp", "image/webp"),
}
# Fields that the SDK does not list, yet are no content: older names that Telegram still sends, and newer events.
_NO_CONTENT = re.compile(r"from|receiver_user|user_shared|(forward|new_chat|left_chat|voice_chat|community)_\w+")


def attachments(holder: Json) -> tuple[Attachment, ...]:
    """The content of a message, or of anything with the same fields: an external reply, a block, a poll's media."""
    field = next((field for field in (*_FILES, *_THINGS) if field in holder), None)
    if field is None:
        return ()
    try:
        return tuple(_read(field, holder[field]))
    except (KeyError, TypeError, ValueError, AttributeError):  # Telegram has changed its shape.
        return (Attachment(field.replace("_", " "), _FILES[field][0] if field in _FILES else "other"),)


def unknown_content(message: Json) -> tuple[Attachment, ...]:
    """A kind of message that is newer than the SDK, by its name, so that it is not passed over in silence."""
    fields = (field for field, value in message.items() if isinstance(value, dict) and not hasattr(Message, field))
    return tuple(Attachment(field.replace("_", " "), "other") for field in fields if not _NO_CONTENT.fullmatch(field))


def name_of(who: Json) -> str:
    """The name of a user, a chat or a contact."""
    return who.get("title") or _joined(" ", who.get("first_name"), who.get("last_name")) or "someone"


def _read(field: str, content: Json) -> Iterator[Attachment]:
    if field == "live_photo" and content.get("photo"):
        yield _file("photo", content["photo"])
    elif field == "sticker":
        text = content.get("emoji") or content.get("set_name") or "no emoji"
        moves = content.get("is_animated") or content.get("is_video")
        yield Attachment("sticker", "other", text=text) if moves else replace(_file(field, content), text=text)
    elif field in _FILES:
        yield _file(field, content)
    else:
        yield Attachment(field.replace("_", " "), "other", text=_THINGS[field](content))
        options = (option.get("media") for option in content.get("options", ()))
        for media in filter(None, (*content.get("paid_media", ()), content.get("media"), *options)):
            yield from attachments(media)


def _file(field: str, content: Json | list[Json]) -> Attachment:
    file = max(content, key=lambda size: size["width"] * size["height"]) if isinstance(content, list) else content
    kind, name, media_type = _FILES[field]
    return Attachment(
        file.get("file_name") or name,
        kind,
        media_type=file.get("mime_type") or media_type,
        size=file.get("file_size"),
        seconds=file.get("duration"),
        file_id=file["file_id"],
        text=_joined(" – ", file.get("performer"), file.get("title")),
        is_voice_note=field in ("voice", "voice_note"),
    )


def _joined(separator: str, *pieces: object) -> str:
    return separator.join(str(piece) for piece in pieces if piece)


def _location(place: Json) -> str:
    accuracy = place.get("horizontal_accuracy")
    return _joined(
        ", ",
        f"{place['latitude']}, {place['longitude']}",
        accuracy and f"within {accuracy:g} m",
        place.get("live_period") and "live (its later moves are not shown)",
    )


def _contact(contact: Json) -> str:
    # A vCard's picture is kilobytes of base64.
    card = re.sub(r"(?im)^(BEGIN|END|VERSION|PHOTO|LOGO)\b.*\n?([ \t].*\n?)*", "", contact.get("vcard", ""))
    return _joined("\n", f"{name_of(contact)}, {contact['phone_number']}", card.strip().replace("\r", ""))


def _poll(poll: Json) -> str:
    correct = poll.get("correct_option_ids") or [poll.get("correct_option_id")]
    options = (
        _joined(
            ", ",
            f"- {option['text']}",
            option.get("media", {}).get("link", {}).get("url"),
            option.get("voter_count") and f"votes: {option['voter_count']}",
            number in correct and "correct",
        )
        for number, option in enumerate(poll["options"])
    )
    notes = _joined(
        ", ",
        poll.get("type") == "quiz" and "quiz",
        poll.get("allows_multiple_answers") and "several answers allowed",
        poll.get("is_closed") and "closed",
    )
    question = _joined(" ", poll["question"], notes and f"({notes})")
    return _joined("\n", question, poll.get("description"), *options, poll.get("explanation"))


def _checklist(checklist: Json) -> str:
    def is_done(task: Json) -> bool:
        return any(map(task.get, ("completion_date", "completed_by_user", "completed_by_chat")))

    tasks = (f"- [{'x' if is_done(task) else ' '}] {task['text']}" for task in checklist["tasks"])
    return _joined("\n", checklist["title"], *tasks)


def _invoice(invoice: Json) -> str:
    price = f"{invoice['total_amount']} in the smallest unit of {invoice['currency']}"
    return _joined("\n", invoice["title"], invoice["description"], price)


def _giveaway(giveaway: Json) -> str:
    stars, months = giveaway.get("prize_star_count"), giveaway.get("premium_subscription_month_count")
    return _joined(
        ", ",
        f"winners: {giveaway['winner_count']}",
        *map(name_of, giveaway.get("winners", ())),
        stars and f"{stars} Stars",
        months and f"{months} months of Premium",
        giveaway.get("prize_description"),
    )


# A venue is also a location, so the first match wins.
_THINGS: dict[str, Callable[[Json], str]] = {
    "venue": lambda venue: _joined(", ", venue["title"], venue["address"], _location(venue["location"])),
    "location": _location,
    "contact": _contact,
    "poll": _poll,
    "checklist": _checklist,
    "dice": lambda dice: f"{dice['emoji']} shows {dice['value']}",
    "game": lambda game: _joined("\n", game["title"], game["description"], game.get("text")),
    "story": lambda story: f"by {name_of(story['chat'])}. Telegram does not show a story's content to bots",
    "paid_media": lambda paid: f"costs {paid['star_count']} Stars to see",
    "invoice": _invoice,
    "giveaway": _giveaway,
    "giveaway_winners": _giveaway,
}
