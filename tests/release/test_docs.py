"""What the last release's manual shows keeps working."""

import re

import pytest

from gateway.config import load_config
from tests.plugins import run_example


def test_its_configs_load(release_source, tmp_path):
    pages = (page.read_text() for page in [release_source / "README.md", *release_source.glob("docs/*.md")])
    examples = [each for page in pages for each in re.findall(r"(?s)```yaml\n(.*?)```", page)]
    examples = [each for each in examples if "display_information" not in each]  # Slack's app manifest
    assert len(examples) > 20
    for example in [*examples, (release_source / "agents.yaml").read_text()]:
        (tmp_path / "agents.yaml").write_text(example)
        names = re.findall(r"\$\{(\w+)\}", example)
        (tmp_path / ".env").write_text("".join(f"{name}=set-{name}\n" for name in names))
        assert load_config(tmp_path / "agents.yaml").agents.list, example


@pytest.mark.long
async def test_its_example_plugin_answers(release_source, baton, model):
    shown = await run_example(baton, model, (release_source / "docs" / "extending.md").read_text())
    assert shown["ada"] == "3 words" and "ownerOnly" in shown["bob"]
