"""A real run's tool context, for tests that call a tool without a gateway."""

from gateway.agent.models.catalog import Catalog
from gateway.backends.workspace.disk import Workspace
from gateway.config import LiveConfig
from gateway.engine.runner.runner import Runner
from gateway.sessions.runs.resources import Resources
from gateway.sessions.runs.run_context import RunContext
from gateway.store.database import Store
from gateway.tools.tool import ToolContext
from gateway.util.secrets import Redactor


class ToolContexts:
    def __init__(self, config, channels=None):
        self.config, self.store, self.catalog = config, Store(config.state_dir), Catalog(config)
        self.resources = Resources(config, self.store)
        self._runner = Runner(self.store, self.catalog, Redactor(config.secrets), self.resources, (channels or {}).get)

    def of(self, session, run):
        return self._runner.tool_context(RunContext(LiveConfig(self.config), session, run))

    async def close(self):
        await self.resources.close()
        await self.catalog.close()
        self.store.close()


def file_context(folders, secrets=()):
    """For tools that use nothing but files."""
    return ToolContext(None, Workspace(folders, Redactor(secrets)), None, None, None, None, None)
