"""Keeps .env and the state folder out of the git repository that they are in."""

import os
import re
import shlex
from pathlib import Path

import typer

from gateway.backends.workspace.git import Git


def keep_out_of_git(env: Path, state_dir: Path) -> None:
    for path in (env, state_dir):
        try:
            if changed := _ignore(path, is_folder=path == state_dir):
                typer.echo(f"Added {path.name} to {changed}.")
        except OSError as error:
            typer.echo(f"Can't make git ignore {path} ({error}). Add it to .gitignore before you commit.", err=True)
        if Git(path.parent).ask("ls-files", "--", f":(literal){path.name}"):  # No rule hides a file in the index.
            typer.echo(f"Git already tracks {path}. Run `git rm -r --cached {shlex.quote(str(path))}`.", err=True)


def _ignore(path: Path, *, is_folder: bool) -> Path | None:
    """Make git ignore `path`. Returns the file that was changed, or None if there is no repository or no need."""
    path = path.parent.resolve() / path.name
    root = next((folder for folder in path.parents if os.path.lexists(folder / ".git")), None)
    if root is None or _is_ignored(root, path, is_folder):
        return None
    # The nearest file's last line wins over every other rule.
    file, base = path.with_name(".gitignore"), path.parent
    old = file.read_bytes() if file.is_file() else b""
    if file.is_symlink() or b"\0" in old:  # git reads neither a link nor UTF-16
        exclude = Git(root).ask("rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
        file, base = root / exclude, root
        old = file.read_bytes() if file.is_file() else b""
    line = os.fsencode("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.relative_to(base).as_posix()))
    end = b"\r\n" if b"\r\n" in old else b"\n"
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as lines:
        lines.write((end if old and not old.endswith(b"\n") else b"") + line + end)
    return file


def _is_ignored(root: Path, path: Path, is_folder: bool) -> bool:
    """Whether the repository ignores `path`. Global rules don't count, as they don't hold for other users."""
    own_rules = ("-c", f"core.excludesFile={os.devnull}")
    asked = f"./{path.relative_to(root)}{'/' if is_folder and not path.is_symlink() else ''}"
    # With a slash, a blank line that ends in CRLF counts as a match, so the rule itself is looked at.
    output = Git(root).ask(*own_rules, "check-ignore", "--no-index", "--verbose", "--", asked)
    return bool(re.search(r":\d+:[^!\s]", output))
