"""Skills: folders with a SKILL.md, whose instructions an agent reads when it needs them."""

from gateway.backends.skills.library import Library, find, installed, suggest
from gateway.backends.skills.skill import Skill
from gateway.backends.skills.wording import invocation, prompt_section

__all__ = ["Library", "Skill", "find", "installed", "invocation", "prompt_section", "suggest"]
