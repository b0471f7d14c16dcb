import re
from pathlib import Path

import pytest

from docs import generate
from gateway.config import load_config

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(example, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, example in enumerate(re.findall(r"(?s)```yaml\n(.*?)```", page.read_text()))
    if "display_information" not in example  # Slack's app manifest
]


@pytest.mark.parametrize("name", generate.PAGES)
def test_the_generated_pages_are_up_to_date(name):
    assert (ROOT / "docs" / name).read_text() == generate.page(name), "run `make docs`"


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_loads(example, tmp_path):
    (tmp_path / "agents.yaml").write_text(example)
    (tmp_path / ".env").write_text("".join(f"{name}=set-{name}\n" for name in re.findall(r"\$\{(\w+)\}", example)))
    assert load_config(tmp_path / "agents.yaml").agents.list


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    text = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
