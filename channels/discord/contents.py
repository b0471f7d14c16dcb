"""What a message holds besides its text: embeds, components, files, stickers and polls."""

from collections.abc import Iterator

from yarl import URL

from channels.discord.rest import Payload
from channels.types import Attachment, kind_of

_ACTIVITIES = {1: "to join", 2: "to watch", 3: "to listen along to"}


def text_of(message: Payload) -> str:
    """The message's words, with Discord's markup still in them."""
    lines = [
        message.get("content"),
        *(line for embed in _own_embeds(message) for line in _embed_lines(embed)),
        *(line for component in _components(message) for line in _component_lines(component)),
        *(media["url"] for media in _media(message) if not _is_upload(media)),
    ]
    return "\n".join(filter(None, lines))


def snapshots_of(message: Payload) -> list[Payload]:
    """The messages that this one forwards. They have no id, so their links are renewed through this one."""
    place = {key: message[key] for key in ("id", "channel_id")}
    return [snapshot["message"] | place for snapshot in message.get("message_snapshots") or ()]


def attachments_of(message: Payload) -> tuple[Attachment, ...]:
    place = (message["channel_id"], message["id"])
    files = [file_of(file, place) for file in message.get("attachments") or ()]
    files += [_upload(media, place) for media in _media(message) if _is_upload(media)]
    unique = {URL(file.url).path if file.url else file.file_id: file for file in reversed(files)}
    return *reversed(unique.values()), *(Attachment(name, "other", text=text) for name, text in _things(message))


def file_of(file: Payload, message: tuple[str, str] | None) -> Attachment:
    media_type = (file.get("content_type") or "").partition(";")[0] or None
    return Attachment(
        file["filename"],
        kind_of(media_type),
        media_type=media_type,
        size=file.get("size"),
        seconds=file.get("duration_secs"),
        file_id=file["id"],
        url=file.get("url"),
        message=message,
        text=file.get("description") or "",
        is_voice_note="duration_secs" in file and kind_of(media_type) == "audio",
    )


def _things(message: Payload) -> Iterator[tuple[str, str]]:
    for sticker in message.get("sticker_items") or message.get("stickers") or ():
        yield "sticker", sticker["name"]
    if poll := message.get("poll"):
        yield "poll", "\n".join(_poll_lines(poll))
    if activity := message.get("activity"):
        name = (message.get("application") or {}).get("name") or "an activity"
        yield "invitation", f"{_ACTIVITIES.get(activity['type'], 'about')} {name}"
    if theme := message.get("shared_client_theme"):
        yield "theme", " ".join(["colours", *theme.get("colors", ())])


def _poll_lines(poll: Payload) -> Iterator[str]:
    yield (poll["question"].get("text") or "") + (" (several answers)" if poll.get("allow_multiselect") else "")
    votes = {count["id"]: count["count"] for count in (poll.get("results") or {}).get("answer_counts", ())}
    for answer in poll["answers"]:
        media, count = answer["poll_media"], votes.get(answer.get("answer_id"))
        words = ["-", (media.get("emoji") or {}).get("name"), media.get("text"), count and f"(votes: {count})"]
        yield " ".join(filter(None, words))


def _own_embeds(message: Payload) -> list[Payload]:
    """The embeds that the author made. The others preview a link, and some of those are `rich` too."""
    content, author = message.get("content") or "", message.get("author")
    if "://" in content and author and not author.get("bot") and "webhook_id" not in message:
        return []
    return [embed for embed in message.get("embeds") or () if embed.get("type", "rich") == "rich"]


def _embed_lines(embed: Payload) -> list[str | None]:
    return [
        embed.get("author", {}).get("name"),
        embed.get("title"),
        embed.get("url"),
        embed.get("description"),
        *(f"{field['name']}: {field['value']}" for field in embed.get("fields", ())),
        embed.get("footer", {}).get("text"),
    ]


def _components(parent: Payload) -> Iterator[Payload]:
    for component in filter(None, [*(parent.get("components") or ()), parent.get("accessory")]):
        yield component
        yield from _components(component)


def _component_lines(component: Payload) -> Iterator[str | None]:
    yield component.get("content")
    if label := component.get("label") or component.get("placeholder"):
        yield f"[{label}]({component['url']})" if component.get("url") else f"[{label}]"
    yield from (f"- {option['label']}" for option in component.get("options", ()))


def _media(message: Payload) -> list[Payload]:
    """The pictures and files in embeds and components, which `attachments` leaves out."""
    found = [embed.get(key) for embed in _own_embeds(message) for key in ("image", "thumbnail")]
    for component in _components(message):
        found += [holder.get("media") or holder.get("file") for holder in (component, *component.get("items", ()))]
    return [media for media in found if media and media.get("url")]


def _is_upload(media: Payload) -> bool:
    return "attachment_id" in media or "discordapp." in media["url"].partition("/attachments/")[0][:32]


def _upload(media: Payload, message: tuple[str, str]) -> Attachment:
    url = URL(media["url"])
    return file_of(media | {"id": media.get("attachment_id") or url.path, "filename": url.name}, message)
