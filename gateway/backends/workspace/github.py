"""Pushes a commit to the owner's `origin`, and opens its pull request through GitHub's REST API."""

import asyncio
import base64
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from channels import http, proxy
from gateway.backends.workspace.git import Git, GitError
from gateway.backends.workspace.tree import Record
from gateway.config.services import GitHub

_NAMES = re.compile(r"[:/](\w[\w.-]*)/([\w.-]*\w[\w.-]*?)(?:\.git)?/*$")
_SECONDS = 30


@dataclass(frozen=True)
class Target:
    """Where a branch is to go."""

    owner: str
    name: str
    base: str
    push_url: str

    @classmethod
    def of(cls, git: Git, record: Record) -> "Target":
        """Read it from the owner's repository, without the network. This blocks."""
        if not (url := git.ask("config", "remote.origin.url")):
            raise GitError("the repository has no remote named origin")
        if not (names := _NAMES.search(url)):
            raise GitError("origin's address does not end in OWNER/NAME")
        default = git.ask("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD").removeprefix("refs/remotes/origin/")
        # Only a clone knows origin's default branch.
        wanted = (record.base_branch, default, "main", "master")
        base = next((each for each in wanted if git.commit(f"refs/remotes/origin/{each}")), wanted[0] or "main")
        return cls(names[1], names[2].removesuffix(".git"), base, git("remote", "get-url", "--push", "origin"))


def push(git: Git, record: Record, target: Target, settings: GitHub) -> None:
    """Push `record.head` as its branch. Only what the gateway itself has pushed there is overwritten. This blocks."""
    try:
        proxies = proxy.curl_variables(target.push_url)
    except ValueError as error:
        raise GitError(str(error)) from None
    git = replace(git, env={**git.env, **proxies, **_credentials(target.push_url, settings)})
    ref = f"refs/heads/{record.branch}"
    arguments = ("--quiet", "--no-follow-tags", "--recurse-submodules=no", "origin", f"{record.head}:{ref}")
    try:
        git("push", *arguments)
    except GitError:
        if not record.pushed:
            raise
        git("push", f"--force-with-lease={ref}:{record.pushed}", *arguments)  # the commits were amended


def _credentials(push_url: str, settings: GitHub) -> dict[str, str]:
    """Variables that give git the token, if it pushes to the API's own site. Arguments would show in `ps`."""
    url, api = urlsplit(push_url), urlsplit(settings.api_url)
    if url.scheme not in ("https", api.scheme) or api.hostname not in (url.hostname, f"api.{url.hostname}"):
        return {}
    basic = base64.b64encode(f"x-access-token:{settings.token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"http.{url.scheme}://{url.netloc.rpartition('@')[2]}/.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {basic}",
    }


async def open_pull_request(settings: GitHub, target: Target, branch: str, title: str, body: str) -> tuple[str, bool]:
    """Return the link to the branch's pull request, and whether it is new. GitHub allows one open one."""
    import httpx

    url = f"{settings.api_url.rstrip('/')}/repos/{target.owner}/{target.name}/pulls"
    headers = {"Authorization": f"Bearer {settings.token}", "Accept": "application/vnd.github+json"}
    # A renamed repository answers with a redirect. httpx sends the token to no other site.
    client = await asyncio.to_thread(http.api_client, headers, timeout=_SECONDS, follow_redirects=True)
    try:
        async with client:
            made = await client.post(url, json={"title": title, "body": body, "head": branch, "base": target.base})
            if made.is_success:
                return str(made.json()["html_url"]), True
            if made.status_code == 422 and "already exists" in made.text:
                listed = await client.get(url, params={"head": f"{target.owner}:{branch}", "state": "open"})
                if listed.is_success and listed.json():
                    return str(listed.json()[0]["html_url"]), False
            raise GitError(f"GitHub answered {made.status_code}: {_complaint(made.json())}")
    except httpx.HTTPError as error:
        raise GitError(f"GitHub did not answer ({type(error).__name__})") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise GitError(f"the answer from github.apiUrl is not GitHub's (status {made.status_code})") from None


def _complaint(answer: Any) -> str:
    details = (
        each if isinstance(each, str) else each.get("message") or f"{each.get('field')} is {each.get('code')}"
        for each in answer.get("errors", ())
    )
    return "; ".join([answer["message"], *details])[:500]
