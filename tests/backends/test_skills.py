import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.agent.tool import ToolError
from gateway.backends.skills import PROMPT_CHARS, find, installed, invocation, prompt_section, suggest
from gateway.backends.skills.skill import BadSkill, read_skill
from gateway.config import load_config
from gateway.store.tables import RunRow, SessionRow
from gateway.tools.skills import skill
from tests.tool_contexts import ToolContexts

PLAIN = "---\nname: review\ndescription: Review a café's code\n---\n\n# Steps\nRead it.\n"


@pytest.fixture
def config(tmp_path):
    for folder in ("skills", "more"):
        (tmp_path / folder).mkdir()
    agent = "{id: main, skills: [skills, more], sandbox: {workspaceAccess: none}}"
    (tmp_path / "agents.yaml").write_text(f"agents:\n  list: [{agent}]\n")
    return load_config(tmp_path / "agents.yaml")


@pytest.fixture
def agent(config):
    return config.default_agent


@pytest.fixture
def put(tmp_path):
    def put(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture
def add(put):
    def add(name, description="Does it", body="Do it.", extra=""):
        return put(f"skills/{name}/SKILL.md", f"---\ndescription: {description}\n{extra}---\n{body}").parent

    return add


@pytest.fixture
def read(config):
    contexts = ToolContexts(config)
    session = SessionRow(key="main", agent_id="main", kind="dm", audience="owner")
    context = contexts.of(session, RunRow(session_key="main", role="owner"))

    async def read(*arguments):
        output = await skill.function(context, *arguments)
        return getattr(output, "text", output)

    yield read
    contexts.store.close()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_as_people_save_them(agent, put, encoding, line_end):
    path = put("skills/review/SKILL.md", PLAIN.replace("\n", line_end).encode(encoding))
    found = installed(agent).skills["review"]
    assert (found.description, found.body, found.folder) == ("Review a café's code", "# Steps\nRead it.", path.parent)


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("Use when: asked", "Use when: asked"),
        ("Use when: asked\n  or told: so", "Use when: asked or told: so"),
        (">-\n  Two\n\n  lines\nlicense: MIT", "Two lines"),
        ("|\n  a: b\n  ---\n  c", "a: b --- c"),
        ("\n  On the next line", "On the next line"),
        ('"Quoted: \\"yes\\"" # note', 'Quoted: "yes"'),
        ('"Fast" reviews', '"Fast" reviews'),
        ('"\\ud83d\\ude00"', "😀"),
        ("[beta] Reviews", "[beta] Reviews"),
        ("`git` help", "`git` help"),
        ("no", "no"),
        ("Fine\nargument-hint: [a] [b]\nmetadata:\n  description: inner", "Fine"),
        pytest.param("x" * 2000, "x" * 1024, id="long"),
    ],
)
def test_descriptions(agent, add, written, description):
    add("one", written, body="Above\n---\nBelow")
    found = installed(agent).skills["one"]
    assert (found.description, found.body) == (description, "Above\n---\nBelow")


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"\"'[]{}:&*!|>#%?-\\\t\0 a\n", "\n  ", "\\U", "FFFFFFFF", "!!", "<<: "])))
def test_any_front_matter_is_read_or_reported(add, pieces):
    try:
        found = read_skill(add("one", "".join(pieces)) / "SKILL.md")
    except BadSkill as problem:
        assert "description" in str(problem)
    else:
        assert found.description.encode() and "\n" not in found.description


def test_names(agent, add, put, tmp_path):
    add("folder", extra="name: Own-Name\n")
    add("pdf", extra="name: PDF Processing\n")
    add("a_b")
    add("a-b")
    put("more/SKILL.md", PLAIN)
    put("skills/README.md", "Not a skill")
    put("skills/assets/logo.txt", "Not a skill")
    (tmp_path / "skills/linked").symlink_to(put("elsewhere/x/skill.md", "---\ndescription: Far\n---").parent)
    library = installed(agent)
    assert (list(library.skills), library.problems) == (["a-b", "a_b", "linked", "own-name", "pdf", "review"], [])
    assert [find(library, name).name for name in ("Own_name", "/pdf", "a_b", "a-b")] == [
        "own-name",
        "pdf",
        "a_b",
        "a-b",
    ]
    assert find(library, "own") is None


def test_bad_skills_are_skipped_and_logged_once(agent, add, put, tmp_path, caplog):
    add("good")
    add("huge", body="x" * 200_000)
    add("mute", description="")
    add("no name")
    add("twin", description="Other", extra="name: good\n")
    put("skills/bare/SKILL.md", "# Only text")
    put("skills/latin/SKILL.md", PLAIN.encode("latin-1"))
    for name in ("pipe", "out", "dangling"):
        (tmp_path / "skills" / name).mkdir()
    os.mkfifo(tmp_path / "skills/pipe/SKILL.md")
    (tmp_path / "skills/out/SKILL.md").symlink_to(put("private.md", PLAIN))
    (tmp_path / "skills/dangling/SKILL.md").symlink_to("nowhere")
    (tmp_path / "more").rmdir()
    causes = {
        "bare": "front matter",
        "dangling": "No such file",
        "huge": "200 kB",
        "latin": "UTF-8",
        "mute": "no description",
        "no name": "needs a name",
        "out": "link",
        "pipe": "not a regular file",
        "twin": "already named good",
        "more": "folder can't be read",
    }
    for library in (installed(agent), installed(agent)):
        assert list(library.skills) == ["good"]
        for problem, (name, cause) in zip(library.problems, causes.items(), strict=True):
            assert problem.startswith(name) and cause in problem and str(tmp_path) not in problem
    assert len(caplog.records) == len(causes)


def test_changes_are_picked_up_and_the_rest_is_not_read_again(agent, add):
    add("kept")
    add("edited")
    gone = add("gone")
    before = installed(agent).skills
    add("edited", "Does more")
    add("new")
    (gone / "SKILL.md").unlink()
    after = installed(agent).skills
    assert list(after) == ["edited", "kept", "new"]
    assert after["edited"].description == "Does more"
    assert after["kept"] is before["kept"]


def test_the_prompt_has_names_and_descriptions_only(agent, add):
    assert prompt_section(installed(agent)) == ""
    add("review", "Reviews code", "The body")
    section = prompt_section(installed(agent))
    assert section.endswith("\n- review: Reviews code") and "The body" not in section


@pytest.mark.parametrize(("count", "all_named"), [(30, True), (140, False)])
async def test_the_prompt_is_bounded(agent, add, read, count, all_named):
    names = [f"{number:03}-{'x' * 56}" for number in range(count - 1)] + ["zebra-care"]
    for name in names:
        add(name, "word " * 200)
    section = prompt_section(installed(agent))
    assert len(section) <= PROMPT_CHARS
    assert all(name in section for name in names) == all_named == ("and more" not in section)
    with pytest.raises(ToolError, match="Skills: zebra-care"):
        await read("zebra")


def test_invocation(agent, add):
    add("fix", body="Fix $ARGUMENTS, then test $ARGUMENTS. It costs $5.")
    add("plain")
    skills = installed(agent).skills
    assert invocation(skills["fix"], r" \1 $ARGUMENTS ").endswith(
        r"Fix \1 $ARGUMENTS, then test \1 $ARGUMENTS. It costs $5."
    )
    assert invocation(skills["plain"], "now").endswith("Do it.\n\nArguments: now")
    assert invocation(skills["plain"], "").endswith("Do it.")


def test_suggestions(agent, add):
    add("pdf", "Extract text and tables from PDF files")
    add("release-notes", "Write a changelog from merged pull requests")
    add("db", "Plan schema migrations for Postgres")
    add("翻訳", "契約書を英語に翻訳する")
    library = installed(agent)

    def names(text, **options):
        return [each.name for each in suggest(library, text, **options)]

    assert names("Next: migrate the Postgres schema.") == ["db"]
    assert sorted(names("Read the PDFs, then do the release notes")) == ["pdf", "release-notes"]
    assert len(names("Read the PDFs, then do the release notes", most=1)) == 1
    assert names("この契約書の翻訳が残っています") == ["翻訳"]
    assert names("We have a plan for the lunch, and a table") == names("") == []


async def test_a_skill_for_people_only(agent, add, put, read):
    add("deploy", extra="disable-model-invocation: true\n")
    put("skills/deploy/hosts.txt", "alpha")
    library = installed(agent)
    assert find(library, "deploy") and prompt_section(library) == "" and suggest(library, "deploy") == []
    for path in (None, "SKILL.md"):
        with pytest.raises(ToolError, match="Only a person"):
            await read("deploy", path)
    assert await read("deploy", "hosts.txt") == "alpha"


async def test_the_tool_gives_the_body_and_files(add, put, read):
    folder = add("my-skill")
    assert await read("my_skill") == "Do it."
    put("skills/my-skill/references/api.md", "Calls\r\n".encode("utf-16"))
    put("skills/my-skill/memory/a.md", "Its own")
    put("skills/my-skill/logo.png", b"\x89PNG\0")
    put("skills/my-skill/big.txt", "x" * 1_000_001)
    (folder / "alias.md").symlink_to("references/api.md")
    listed = (await read("my-skill")).splitlines()[3:]
    assert listed == ["alias.md", "big.txt", "logo.png", "memory/a.md", "references/api.md"]
    assert await read("my-skill", "./references/api.md") == await read("my-skill", "alias.md") == "Calls\n"
    assert await read("my-skill", "memory/a.md") == "Its own"
    assert (await read("my-skill", "references/")).splitlines()[1:] == ["references/api.md"]
    for path, error in {"logo.png": "binary", "big.txt": "1 MB", "none.md": "No such file"}.items():
        with pytest.raises(ToolError, match=error):
            await read("my-skill", path)
    with pytest.raises(ToolError, match=r"no skill '\.\.'\. Skills: my-skill"):
        await read("..")


async def test_a_skill_with_scripts_says_where_they_are(add, put, read):
    folder = add("one")
    put("skills/one/scripts/run", "echo")
    assert f"{folder}/" in await read("one")


async def test_skills_are_read_without_access_to_the_workspace(add, put, read):
    add("one")
    put("skills/one/a.md", "Text")
    assert await read("one", "a.md") == "Text"


async def test_the_tool_gives_nothing_outside_the_folder(add, put, read, tmp_path):
    folder = add("one")
    add("one-more")
    outside = put("private/note.txt", "private")
    for name in (".env", "sub/.ENV.local", ".git/config"):
        put(f"skills/one/{name}", "private")
    links = {"link": outside, "memory": outside.parent, "settings": ".env", "git": ".git/config"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.link(tmp_path / "agents.yaml", folder / "hard")
    assert await read("one") == "Do it."
    escapes = ["..", "../one-more/SKILL.md", "../../private/note.txt", str(outside), "memory/note.txt", "a\0b"]
    for path in [*escapes, *links, "hard", ".env", "sub/.ENV.local", ".git/config"]:
        with pytest.raises(ToolError, match="outside the skill's folder, or hidden"):
            await read("one", path)


def test_a_cloned_collection_loads_at_any_depth_without_its_dependencies(agent, add, put):
    wanted = ["clone/skills/web/seo", "clone/a/b/c/d/e/f/deep", "clone/skills/.curated/picked", "vendor"]
    wanted += ["clone/.claude/skills/own", "clone/skills/web/seo/audit"]
    left_out = ["clone/node_modules/pkg/skills/one", "clone/skills/web/seo/node_modules/two", "clone/.git/three"]
    left_out += ["clone/env/share/four", "clone/lib/site-packages/five", "clone/vendor/pkg/six", ".old/seven"]
    for name in wanted + left_out:
        add(name)
    put("skills/clone/env/pyvenv.cfg", "")
    library = installed(agent)
    assert (list(library.skills), library.problems) == (["audit", "deep", "own", "picked", "seo", "vendor"], [])


def test_one_name_in_two_categories_loads_twice_and_a_copy_once(agent, add):
    add("api/skills/testing", body="Call it.")
    add("web/skills/testing", body="Click it.")
    add("z/skills/testing", body="Call it.")
    library = installed(agent)
    assert {name: each.body for name, each in library.skills.items()} == {
        "testing": "Call it.",
        "web-testing": "Click it.",
    }
    assert library.problems == []


def test_a_deep_link_is_not_followed(agent, add, put, tmp_path):
    folder = add("web/seo")
    (folder / "loop").symlink_to(folder.parent)
    (folder.parent / "outside").symlink_to(put("writable/SKILL.md", PLAIN).parent)
    library = installed(agent)
    assert list(library.skills) == ["seo"]
    assert library.problems == ["outside: it is a link out of the collection; add its target to `skills`"]


async def test_placeholders_become_the_folder(agent, add, put, read):
    folder = add("a\\1/cut", body="{baseDir}/x ${CLAUDE_SKILL_DIR}/y $CLAUDE_SKILL_DIR/z `${baseDir}` $ARGUMENTS")
    put("skills/a\\1/cut/more.md", "{baseDir}")
    put("skills/a\\1/cut/run.py", "{baseDir}")
    filled = f"{folder}/x {folder}/y {folder}/z `${{baseDir}}`"
    assert filled in await read("cut")
    assert f"{filled} {{baseDir}}" in invocation(installed(agent).skills["cut"], "{baseDir}")
    assert (await read("cut", "more.md")).strip() == str(folder)
    assert (await read("cut", "run.py")).strip() == "{baseDir}"
