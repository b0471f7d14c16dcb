import pytest

from gateway.agent.tool import ToolError
from gateway.tools.tool import ToolContext, tool


@tool(group="fs")
async def sample(context: ToolContext, title: str, max_count: int | None = None, deep: bool = True) -> str:
    """Does a
    thing."""
    return title


def test_the_schema_is_compact():
    assert sample.schema.description == "Does a thing."
    assert sample.schema.parameters == {
        "type": "object",
        "properties": {"title": {"type": "string"}, "maxCount": {"type": "integer"}, "deep": {"type": "boolean"}},
        "required": ["title"],
    }


@pytest.mark.parametrize("count", ['"maxCount": 3', '"max_count": 3', '"maxCount": "3"'])
def test_either_spelling_and_null_for_an_optional_argument(count):
    assert sample.parse(f'{{"title": "a", "deep": null, {count}}}') == {"title": "a", "max_count": 3, "deep": True}


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"title": "a', "not valid JSON"),
        ('{"title": "\\ud800"}', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ('["a"]', "JSON object"),
        ("", "missing argument title"),
        ('{"title": null}', "title: .* string"),
        ('{"title": "a", "maxCount": "many"}', "maxCount: .* integer"),
        ('{"titel": "a"}', r"missing argument title; unknown argument titel. Use sample\(title, maxCount\?, deep\?\)"),
    ],
)
def test_a_malformed_call_is_told_what_is_wrong(arguments, problem):
    with pytest.raises(ToolError, match=problem):
        sample.parse(arguments)
