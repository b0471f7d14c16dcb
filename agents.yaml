# Every setting is in docs/settings.md. ${NAMES} come from .env, beside this file.

channels: # a channel with no token is off
  telegram:
    token: ${TELEGRAM_BOT_TOKEN:-}
  slack:
    botToken: ${SLACK_BOT_TOKEN:-}
    appToken: ${SLACK_APP_TOKEN:-}
  discord:
    token: ${DISCORD_BOT_TOKEN:-}

agents:
  # With no `model`, an agent follows the provider key that is in .env.
  list:
    - id: main
