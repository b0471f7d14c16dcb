import json

from gateway.tools.web import web_search

BRAVE = "/res/v1/web/search"


async def test_brave(new_agent, site):
    hit = {
        "title": "Tides &amp; moons",
        "url": "https://a.test/",
        "description": "The <strong>tide</strong>&#x27;s\nin",
    }
    site.serve(BRAVE, json.dumps({"type": "search", "web": {"results": [hit]}}), "application/json")
    agent = new_agent(provider="brave", apiKey="the-key", url=site.url)
    text = await agent.call(web_search, query="c++ & 100%25 #é")
    assert text == '<data source="web search">\nTides & moons\nhttps://a.test/\nThe tide\'s in\n</data>'
    assert dict(site.requests[0].query) == {"q": "c++ & 100%25 #é", "count": "8"}
    assert site.requests[0].headers["X-Subscription-Token"] == "the-key"

    site.serve(BRAVE, '{"type": "search"}')
    assert await agent.call(web_search, query="a") == "Nothing was found."
    site.serve(BRAVE, status=422)
    assert "apiKey" in await agent.error(web_search, query="a")


async def test_the_key_follows_no_redirect(new_agent, site, unlisted):
    agent = new_agent(provider="brave", apiKey="the-key", url=site.redirect(BRAVE, unlisted.url))
    assert "redirect" in await agent.error(web_search, query="a")
    assert unlisted.connections == 0


async def test_searxng(new_agent, site):
    hits = [{"url": None}, *({"title": f"<{n}>", "url": f"https://a.test/{n}", "content": None} for n in range(20))]
    site.serve("/searx/search", json.dumps({"results": hits}))
    agent = new_agent(provider="searxng", url=f"{site.url}/searx/")
    text = await agent.call(web_search, query="tides")
    assert text.endswith("<6>\nhttps://a.test/6\n\n<7>\nhttps://a.test/7\n</data>")
    assert dict(site.requests[0].query) == {"q": "tides", "format": "json"}

    for body, status, expected in [
        ("", 403, "search.formats"),
        ("<html>", 200, "not a list of results"),
        ('{"results": [], "unresponsive_engines": [["bing", "timeout"]]}', 200, "engines did not answer"),
    ]:
        site.serve("/searx/search", body, status=status)
        assert expected in await agent.error(web_search, query="tides")
    assert await agent.error(web_search, query=" ") == "query is empty."


async def test_without_a_provider(agent):
    assert "tools.webSearch" in await agent.error(web_search, query="tides")
