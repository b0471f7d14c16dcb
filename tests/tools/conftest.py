import json

import pytest

from gateway.agent.models.entries import ToolCall
from gateway.backends.workspace.folders import Folders
from gateway.config import ToolSettings
from gateway.tools.executor import ToolExecutor
from gateway.tools.toolset import Toolset
from tests.tool_contexts import file_context


class Session:
    """An agent whose workspace holds the config, its instructions and stateDir: the hardest layout to guard."""

    secret = "sk-0123456789-very-secret"

    def __init__(self, home, audience="owner", layers=None, role="owner", in_group=False, workspace=None):
        private = home / ".baton" / "audiences" / audience
        self.folders = Folders(
            workspace=workspace or home,
            memory=private / "memory",
            scratch=private / "scratch",
            state_dir=home / ".baton",
            hidden=(home / "agents.yaml", home / ".env"),
            read_only=(home / "prompts" / "main.md",),
        )
        self.written = []
        self.context = file_context(self.folders, [self.secret])
        self.toolset = Toolset(lambda: layers or [ToolSettings()], role, in_group, {"skill": "it has none"})
        self.executor = ToolExecutor(self.toolset, self.context)

    async def call(self, name, **arguments):
        result = await self.executor.call(ToolCall(id="1", name=name, arguments=json.dumps(arguments)))
        self.written += result.files_written
        return result

    async def ok(self, name, **arguments):
        result = await self.call(name, **arguments)
        assert not result.is_error, result.content
        return result.content

    async def error(self, name, **arguments):
        result = await self.call(name, **arguments)
        assert result.is_error, result.content
        assert str(self.folders.state_dir.parent.parent) not in result.content
        return result.content


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def new_session(home):
    return lambda **options: Session(home, **options)


@pytest.fixture
def session(new_session):
    return new_session()


@pytest.fixture
def put(home):
    def put(name, content="text\n"):
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put
