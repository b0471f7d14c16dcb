"""Reads server-sent events, of which only the data is needed."""

import codecs
import io
import json


class EventReader:
    def __init__(self) -> None:
        self._text = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), translate=True)
        self._begun_line: list[str] = []
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[str]:
        """Return the data of each event that this chunk completes. An empty chunk is the stream's end."""
        *lines, rest = self._text.decode(chunk, final=not chunk).split("\n")
        if lines:
            lines[0], self._begun_line = "".join([*self._begun_line, lines[0]]), []
        self._begun_line.append(rest)
        if not chunk:  # some servers end their last event with no empty line
            lines += ["".join(self._begun_line), ""]
        events = []
        for line in lines:
            if line.startswith("data:"):
                self._data.append(line[5:].removeprefix(" "))
            elif not line:
                events.append("\n".join(self._data))
                self._data = []
        return [data for data in events if data.strip() and (chunk or _is_whole(data))]


def _is_whole(data: str) -> bool:
    try:
        json.loads(data)
    except ValueError:
        return data.startswith("[DONE]")
    return True
