"""The check of `memory.embeddings`."""

from channels.checks import Check, Finding
from gateway.agent.models.catalog import Catalog
from gateway.agent.models.protocol import ModelError
from gateway.config import Config


async def check(config: Config) -> Check:
    """Embed a few sentences, after downloading a local model if need be."""
    from gateway.sessions.context.embeddings.embedder import Embedder

    catalog = Catalog(config)
    embedder = Embedder(config, catalog, None)
    try:
        await embedder.prepare()
        yield Finding("ok", f"It made vectors of {embedder.unrelated.shape[1]} numbers.")
    except ModelError as error:
        yield Finding("error", str(error), "Until that is mended, search goes by words alone.")
    finally:
        await catalog.close()
