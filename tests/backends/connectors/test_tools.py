import base64
import io
import re

import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import types

from gateway.agent.policy import decide
from gateway.agent.tool import ToolError
from gateway.backends.connectors.results import as_output
from gateway.backends.connectors.schemas import portable
from gateway.backends.connectors.tools import prefix_of, safe_names
from gateway.config import ToolSettings
from gateway.tools.tool_search import MAX_OFFERED, search_tool
from gateway.util.secrets import Redactor

seeded = settings(derandomize=True, database=None, deadline=None)


def text(words):
    return {"type": "text", "text": words}


def image(kind="PNG", size=(2, 2), keep=None):
    PIL.Image.new("RGB", size).save(file := io.BytesIO(), kind)
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(file.getvalue()[:keep]).decode()}


def output(*content, **rest):
    return as_output(types.CallToolResult.model_validate({"content": content, **rest}))


names = st.builds(str.__mul__, st.text("ab_.é", min_size=1, max_size=4), st.sampled_from([1, 1, 1, 16]))


@seeded
@given(st.sets(names, max_size=6), st.sets(names, max_size=12))
def test_names_are_safe_and_never_collide(servers, tools):
    given = [name for server in servers for name in safe_names(prefix_of(server, servers), tools).values()]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in given)
    assert len(set(given)) == len(servers) * len(tools)


def test_names_change_no_more_than_they_must():
    given = safe_names(prefix_of("my_fs", ["my", "my_fs"]), ["a.b", "a_b", "c/d"])
    assert (given["a_b"], given["c/d"]) == ("my_fs__a_b", "my_fs__c_d")
    assert given["a.b"].startswith("my_fs__a_b_")


def test_schemas_lose_what_providers_refuse():
    node = {"type": "object", "title": "Node", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    schema = {
        "$schema": "x",
        "$defs": {"Node": node},
        "properties": {
            "title": {"$ref": "#/$defs/Node", "description": "key t0ps3cret"},
            "tags": {"type": "array", "required": True},
            "far": {"$ref": "other.json"},
        },
        "oneOf": [{"properties": {"id": {"type": "integer"}}, "required": ["id"]}],
    }
    redact = Redactor(["t0ps3cret"])
    assert portable(schema, redact) == {
        "type": "object",
        "properties": {
            "title": {"type": "object", "properties": {"next": {}}, "description": redact("key t0ps3cret")},
            "tags": {"type": "array", "items": {}},
            "far": {},
            "id": {"type": "integer"},
        },
    }


def test_references_that_multiply_stay_small():
    levels = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "abcd"}} for n in range(30)}
    assert len(str(portable({"$defs": levels, "$ref": "#/$defs/d0"}, str))) < 50_000


keywords = st.sampled_from(["$ref", "properties", "anyOf", "items", "type", "required", "$defs", "a"])
leaves = st.sampled_from([None, True, 1, "array", "#", "#/$defs/a", "#/anyOf/0", "#/properties"])
junk = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keywords, inner), max_leaves=8)


@seeded
@given(st.dictionaries(keywords, junk))
def test_any_schema_becomes_an_object(schema):
    plain = portable(schema, str)
    assert plain["type"] == "object" and isinstance(plain["properties"], dict) and "anyOf" not in plain


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        ([], {"a": 1}, '{"a":1}'),
        ([], {"result": []}, '{"result":[]}'),
        (['{"a": 1}'], {"a": 1}, '{"a": 1}'),
        (["5"], {"result": "5"}, "5"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["Found one"], {"id": 7}, 'Found one\n{"id":7}'),
    ],
)
def test_structured_content_is_given_once(texts, structured, expected):
    assert output(*map(text, texts), structuredContent=structured).text == expected


def test_every_kind_of_content():
    result = output(
        image("JPEG"),
        {"type": "audio", "mimeType": "audio/wav", "data": ""},
        {"type": "resource_link", "name": "notes", "uri": "file:///n"},
        {"type": "resource", "resource": {"uri": "file:///t", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AA=="}},
        {"type": "resource", "resource": {"uri": "file:///i", "mimeType": "image/png", "blob": image()["data"]}},
    )
    assert [each.media_type for each in result.images] == ["image/jpeg", "image/png"]
    assert result.text.splitlines() == [
        "[Image 1]",
        "[Audio was left out: audio/wav]",
        "[notes](file:///n)",
        "[file:///t]",
        "inside",
        "[Binary data was left out: file:///b]",
        "[Image 2]",
    ]


@pytest.mark.parametrize("bad", [image("BMP"), image(size=(8001, 1)), image(keep=45), image() | {"data": "é"}])
def test_an_image_that_a_provider_would_refuse_is_left_out(bad):
    result = output(bad)
    assert not result.images and "left out" in result.text


def test_a_result_holds_eight_images():
    assert len(output(*[image()] * 9).images) == 8


def test_an_error_result_is_a_tool_error():
    with pytest.raises(ToolError, match="No such row"):
        output(text("No such row"), isError=True)


async def test_malformed_arguments_and_the_policy(connect, stdio):
    tool = (await connect({"own": stdio()}).tools())["own__echo"]
    assert tool.parse("") == tool.parse("null") == {}
    for arguments in ("[1]", "{", '{"a": NaN}'):
        with pytest.raises(ToolError, match="Malformed call"):
            tool.parse(arguments)
    assert decide(tool, [ToolSettings()], "owner", False).action == "allow"
    assert decide(tool, [ToolSettings()], "guest", False).action == "deny"
    assert decide(tool, [ToolSettings(deny=("own__*",))], "owner", False).action == "deny"
    assert decide(tool, [ToolSettings(ask=("own__echo",))], "owner", False).action == "ask"


async def test_search_loads_the_best_few(connect, stdio):
    hub = connect({"work": stdio("--office")})
    tools = list((await hub.tools()).values())
    assert len(tools) > MAX_OFFERED
    search = search_tool(tools)
    assert (search.name, search.group) == ("tool_search", "mcp")
    assert "work (25)" in search.schema.description
    assert list(search.schema.parameters["properties"]) == ["query"]

    async def loaded(query):
        return (await search.function(hub.context, query=query)).tools_loaded

    for query, best in {
        "create an issue": "create_issue",
        "sending emails": "send_mail",
        "what's the weather?": "forecast",
        "branches": "listBranches",
        "work calendar meeting": "create_event",
        "report 12": "report_12",
    }.items():
        assert (await loaded(query))[0] == f"work__{best}"
    assert len(await loaded("department figures")) == 5
    assert await loaded("work__forecast, work__read_mail") == ("work__forecast", "work__read_mail")
    nothing = await search.function(hub.context, query="zebra")
    assert nothing.tools_loaded == () and "work__forecast" in nothing.text
