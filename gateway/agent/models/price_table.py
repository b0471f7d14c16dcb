"""Reads the tables of models and providers that ship inside litellm, without importing litellm."""

import json
import mmap
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# What resellers call a maker, and what the table calls it.
_MAKERS = {
    "alibaba": "dashscope",
    "google": "gemini",
    "minimaxai": "minimax",
    "mistralai": "mistral",
    "moonshotai": "moonshot",
    "qwen": "dashscope",
    "x-ai": "xai",
    "z-ai": "zai",
    "zai-org": "zai",
}
# Servers that people run themselves, where an open model has neither its maker's price nor its maker's window.
_SELF_HOSTED = {"openai", "hosted_vllm", "llamafile", "lm_studio", "ollama", "ollama_chat", "vllm"}
_VARIANT = re.compile(r":(free|nitro|floor|online|exacto|extended|thinking)$")
_DATE = re.compile(r"-20\d\d-?\d\d-?\d\d$")
_LONGEST_ROW = 200_000


def row_of(provider: str, model: str) -> Row:
    """The model's row, or else its maker's. Empty if there is neither. It reads megabytes, so call it in a thread."""
    model = model.removeprefix("responses/")
    row = next(filter(None, (_entry(name) for name in _names(provider, model))), {})
    if "alias_of" in row:
        model, row = row["alias_of"], _entry(row["alias_of"])
    if model.endswith(":free"):
        row = {name: value for name, value in row.items() if "cost" not in name and "pricing" not in name}
        row |= {"input_cost_per_token": 0, "output_cost_per_token": 0}
    return row


def family_of(model: str) -> Row:
    """What the table's patterns say of the model's family, which also holds for a model newer than the table."""
    matching = [facts for pattern, facts in _families() if re.search(pattern, model, re.IGNORECASE)]
    return {name: value for facts in matching for name, value in facts.items()}


@cache
def compatible_providers() -> dict[str, Row]:
    """The address and variables of each of the smaller providers that speak OpenAI's chat completions."""
    providers: dict[str, Row] = json.loads((_path().parent / "llms/openai_like/providers.json").read_bytes())
    return providers


def _names(provider: str, model: str) -> Iterator[str]:
    """The names that the model may be listed under, from the most exact."""
    plain = _VARIANT.sub("", model)
    for spelling in dict.fromkeys([model, plain, _DATE.sub("", plain)]):
        *path, name = f"{provider}/{spelling}".split("/")
        yield f"{provider}/{spelling}"
        if provider not in _SELF_HOSTED:
            yield f"{_MAKERS.get(path[-1], path[-1])}/{name}"
        yield from dict.fromkeys([spelling, name, name.replace(".", "-")])  # claude-sonnet-4.5 is claude-sonnet-4-5
    if name.startswith("gemini-"):  # the table has some only as Vertex's, at the same rates
        yield f"vertex_ai/{name}"


def _entry(name: str) -> Row:
    """Parse one entry. Parsing them all would take 0.1 s and tens of megabytes."""
    key = f"{json.dumps(name)}:".encode()
    # Mapped, since the process would keep the megabytes that it had read.
    with _path().open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table:
        if (start := table.find(key)) < 0:
            return {}
        rest = table[start + len(key) : start + _LONGEST_ROW].decode(errors="ignore")
    value, _ = json.JSONDecoder().raw_decode(rest.lstrip())
    return value if isinstance(value, dict) else {}


@cache
def _families() -> list[tuple[str, Row]]:
    rules = _entry("fallback_generalizations").get("rules", [])
    return [(rule["pattern"], rule["model_info"]) for rule in rules]


@cache
def _path() -> Path:
    return Path(str(distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")))
