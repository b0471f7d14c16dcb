    - id: main # answers wherever no binding names another agent
      workspace: {workspace}
      checkout: worktree # each conversation gets a working tree and a branch, and your checkout is left alone
      {test_command}
      instructions: >-
        Answer questions and do small things yourself. For a change to the code, start an agent_spawn chain
        of scout, planner and worker, passing {previous} along, and say that it is under way.

    - id: scout
      description: Finds the code that matters. Changes nothing.
      specializesIn: [research]
      instructions: Find what the task asks about. Report paths, names and facts, not opinions.
      tools: {allow: [read, list, grep]}

    - id: planner
      description: Turns findings into a plan. Changes nothing.
      specializesIn: [planning, review]
      instructions: Write numbered steps that a worker can follow without having seen the findings.
      tools: {allow: [read, list, grep]}

    - id: worker
      description: Carries out a plan, runs the tests and commits.
      specializesIn: [coding]
      instructions: Carry out the task, run the tests, and commit. Report what you changed and what is left.
      tools: {allow: [group:fs, exec, process]}

# For commands and tests that need more than the programs in /usr:
{sandbox}

github: # with a token, main can open a pull request once you approve it
  token: ${GITHUB_TOKEN:-}
