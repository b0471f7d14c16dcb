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
      # To have it change a repository, on a branch for each conversation (docs/repository.md):
      # workspace: ~/src/app
      # checkout: worktree
      # testCommand: make test
      instructions: >-
        Do small things yourself. For a change to a codebase or another large job, start an agent_spawn chain
        of scout, planner and worker, passing {previous} along, and say that it is under way.

    - id: scout
      description: Finds things out quickly and cheaply. Changes nothing.
      model: ${SCOUT_MODEL:-}
      specializesIn: [research]
      instructions: Find what the task asks about. Report paths, names and facts, not opinions.
      tools: {allow: [read, list, grep]}

    - id: planner
      description: Turns findings into a plan. Changes nothing.
      specializesIn: [planning, review]
      instructions: Write numbered steps that a worker can follow without having seen the findings.
      tools: {allow: [read, list, grep]}

    - id: worker
      description: Carries out a plan.
      specializesIn: [coding]
      instructions: Carry out the task, check your work, and report what you changed and what is left.
      tools: {allow: [group:fs, exec, process]}
