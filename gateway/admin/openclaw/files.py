"""Plans the copies of an agent's persona files, memory and skills."""

import os
from collections.abc import Iterator
from pathlib import Path

from channels.charsets import decode
from gateway.admin.openclaw.plan import Data, Plan, name_for
from gateway.admin.openclaw.roster import Agent
from gateway.admin.openclaw.source import Source
from gateway.backends.skills.scan import skill_files
from gateway.backends.skills.skill import BadSkill, read_skill
from gateway.backends.workspace.folders import PERSONA_FILES
from gateway.backends.workspace.memory import MAIN_FILE, MAX_FILE_BYTES
from gateway.config.document import USER_FILE

HEARTBEAT_FILE = "HEARTBEAT.md"
_MAIN_FILES = (MAIN_FILE, "memory.md")
_PROMPT_BYTES = 8000
"""About as much of MEMORY.md as the prompt holds."""


def bring_files(source: Source, agent: Agent, plan: Plan) -> Data:
    """Return the agent's `workspace` and `skills`."""
    old, new, report = agent.workspace, Path("workspaces", agent.name), plan.report
    names = sorted(os.listdir(old)) if old.is_dir() else []
    if not old.is_dir():
        report.leave(f"agent {agent.id}, workspace", f"there is no folder {old}")
    private = [(old / name).resolve() for name in (*_MAIN_FILES, "memory", USER_FILE)]
    persona = [name for name in PERSONA_FILES if name in names and name != "CLAUDE.md"]  # OpenClaw never loads that
    for name in list(persona):
        is_private = name != USER_FILE and any((old / name).resolve().is_relative_to(each) for each in private)
        if _is_inside(old / name, old) and not is_private:
            plan.files[new / name] = old / name
        else:
            persona.remove(name)
    if persona:
        report.bring(f"agent {agent.id}, persona: {', '.join(persona)}")
    handled = (*persona, *_bring_memory(agent, names, plan), "skills", HEARTBEAT_FILE)
    if others := [name for name in names if name not in handled]:
        why = f"they may be private. Copy to {new} those that everybody who reaches the agent may read"
        report.leave(f"in {old}, {', '.join(others)}", why)
    has_skills = _bring_skills(source, agent, new / "skills", plan)
    return {"workspace": str(new)} | ({"skills": [str(new / "skills")]} if has_skills else {})


def memory_note(agent: Agent, plan: Plan) -> list[str]:
    """OpenClaw's stock AGENTS.md has the agent keep MEMORY.md in its workspace, which groups and guests can read."""
    persona = (agent.workspace / name for name in PERSONA_FILES)
    if not any(os.access(path, os.R_OK) and path.is_file() and _names_memory(path) for path in persona):
        return []
    plan.report.change(f"agent {agent.id}, instructions", f"they say where {MAIN_FILE} is, as its persona names that")
    return [f"Your {MAIN_FILE} is memory/{MAIN_FILE}. Never keep one in the workspace, which other people can read."]


def _names_memory(path: Path) -> bool:
    return MAIN_FILE in decode(path.read_bytes())


def _bring_memory(agent: Agent, names: list[str], plan: Plan) -> list[str]:
    """Plan the copying of an agent's memory, and return the names in its workspace that were dealt with."""
    old, what = agent.workspace, f"agent {agent.id}, memory"
    main = [name for name in _MAIN_FILES if name in names and (old / name).is_file()]
    files = dict(zip((MAIN_FILE, "more-memory.md"), (old / name for name in main), strict=False))
    for path in _files_in(old / "memory", plan):
        name = "-".join(path.relative_to(old / "memory").parts)
        while name.lower() in map(str.lower, [MAIN_FILE, *files]):
            name = f"notes-{name}"
        if name.endswith(".md"):
            files[name] = path
        else:
            plan.report.leave(str(path), "Baton's memory is Markdown files")
    for name, path in files.items():
        plan.memory[agent.name, name] = path
        if name == MAIN_FILE and path.stat().st_size > _PROMPT_BYTES:
            plan.report.change(str(path), "the prompt holds its last 2,000 tokens, and search finds the rest")
        if path.stat().st_size > MAX_FILE_BYTES:
            plan.report.change(str(path), "it is copied whole, but only its first 1 MB is read")
    if files:
        plan.report.bring(f"{what}: {len(files)} file{'s' * (len(files) > 1)}")
        plan.report.change(what, "it reaches only the owner's chats, and lies in stateDir, not in the workspace")
    return [*main, "memory"]


def _bring_skills(source: Source, agent: Agent, target: Path, plan: Plan) -> bool:
    config = source.config.section("skills")
    roots = [agent.workspace / "skills", agent.workspace / ".agents/skills"]
    roots += [source.root.with_name(".agents") / "skills"] if source.root.name == ".openclaw" else []
    roots += [source.root / "skills", agent.folder / "workshop-skills"]
    roots += [*map(source.path, config.section("load").texts("extraDirs") or ())]
    lists = [each for rules in (agent.own, *agent.chat_rules) if (each := rules.texts("skills")) is not None]
    seen: set[str] = set()
    brought: list[str] = []
    for root in filter(Path.is_dir, roots):
        for file in skill_files(root, lambda path, problem: plan.report.leave(str(path), problem)):
            try:
                name = read_skill(file).name
            except (BadSkill, OSError) as error:
                plan.report.leave(str(file), str(error))
                continue
            is_off = any(config.section("entries", key).flag("enabled") is False for key in (name, file.parent.name))
            if name in seen:
                plan.report.leave(f"{file.parent} for {agent.id}", "a skill of that name comes before it")
            elif is_off or not all({name, file.parent.name} & {*each} for each in lists):
                why = "it is switched off, or missing from a `skills` list of the agent or of one of its chats"
                plan.report.leave(f"skill {name} for {agent.id}", why)
            else:
                folder = target / name_for(name, brought, "skill")
                plan.files |= {folder / path.relative_to(file.parent): path for path in _files_in(file.parent, plan)}
            seen.add(name)
    if brought:
        plan.report.bring(f"agent {agent.id}, skills: {', '.join(brought)}")
    return bool(brought)


def _files_in(folder: Path, plan: Plan) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, onerror=lambda error: _unreadable(error, plan)):
        folders[:] = sorted(name for name in folders if name != ".git")
        links = [name for name in folders if os.path.islink(Path(parent, name))]
        for path in (Path(parent, name) for name in sorted([*names, *links])):
            if _is_inside(path, folder):
                yield path
            else:
                plan.report.leave(str(path), "it is no plain file, or a link that leads out of its folder")


def _unreadable(error: OSError, plan: Plan) -> None:
    if not isinstance(error, FileNotFoundError):
        plan.report.leave(str(error.filename), str(error.strerror))


def _is_inside(path: Path, folder: Path) -> bool:
    return os.path.isfile(path) and path.resolve().is_relative_to(folder.resolve())
