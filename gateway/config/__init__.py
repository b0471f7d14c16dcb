"""`agents.yaml`: its schema, its loader and its error messages."""

from gateway.config.agents import AgentSettings, CompactionSettings, ModelSettings, ToolSettings, WorkspaceAccess
from gateway.config.chats import Binding, ChannelSettings, Match, Peer
from gateway.config.environment import DEFAULT_MODELS
from gateway.config.jobs import CronJob, Deliver, Hook
from gateway.config.load import load_config
from gateway.config.mcp import McpServer
from gateway.config.problems import ConfigError, Report
from gateway.config.schema import Config, LiveConfig, World
from gateway.config.values import API, TERMINAL, WEB
