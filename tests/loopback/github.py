"""GitHub on loopback: git over HTTP, served by git's own backend, and the pull requests of its REST API."""

import asyncio
import base64
import os
import subprocess

from aiohttp import web


def git(folder, *arguments):
    who = ("-c", "user.name=Olive", "-c", "user.email=olive@example.org")
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *who, *arguments], cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(folder, files):
    """A new repository on the branch main, with one commit if there are files."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q", "-b", "main")
    for name, text in files.items():
        (folder / name).write_text(text)
    if files:
        git(folder, "add", *files)
        git(folder, "commit", "-qm", "Begin")
    return folder


def branches(folder):
    return git(folder, "for-each-ref", "--format=%(refname:short)", "refs/heads/baton*/*", "refs/heads/baton*").split()


class GitHub:
    token = "ghp_loopback4Xk29QzLm7Vb1Rt8Yw3Nc6Hd5Jf0"

    def __init__(self, folder):
        self.folder, self.bare, self.pulls = folder, folder / "acme" / "shop.git", []
        self.bare.mkdir(parents=True)
        git(self.bare, "init", "-q", "--bare")

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/repos/acme/shop/pulls", self._pulls)
        app.router.add_route("*", "/acme/shop.git/{rest:.*}", self._git)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def settings(self):
        return {"token": self.token, "apiUrl": self.url}

    def host(self, clone):
        git(clone, "push", "-q", str(self.bare), "main")
        git(clone, "remote", "add", "origin", f"{self.url}/acme/shop.git")
        git(clone, "update-ref", "refs/remotes/origin/main", "main")

    async def _git(self, request):
        basic = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {basic}":
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REQUEST_METHOD": request.method, "PATH_INFO": request.path, "QUERY_STRING": request.query_string}
        env |= {"REMOTE_USER": "olive", "CONTENT_TYPE": request.content_type}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        backend = await asyncio.create_subprocess_exec("git", "http-backend", env=env, **pipes)
        head, _, body = (await backend.communicate(await request.read()))[0].partition(b"\r\n\r\n")
        return web.Response(body=body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    async def _pulls(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"message": "Bad credentials"}, status=401)
        if request.method == "GET":
            return web.json_response([each for each in self.pulls if f"acme:{each['head']}" == request.query["head"]])
        pull, known = await request.json(), git(self.bare, "branch", "--format=%(refname:short)").split()
        errors = [{"field": field, "code": "invalid"} for field in ("base", "head") if pull[field] not in known]
        if any(each["head"] == pull["head"] for each in self.pulls):
            errors = [{"code": "custom", "message": f"A pull request already exists for acme:{pull['head']}."}]
        if errors:
            return web.json_response({"message": "Validation Failed", "errors": errors}, status=422)
        self.pulls.append(pull | {"html_url": f"https://github.com/acme/shop/pull/{len(self.pulls) + 1}"})
        return web.json_response(self.pulls[-1], status=201)
