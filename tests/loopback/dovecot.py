"""A private Dovecot on loopback, with one mailbox."""

import asyncio
import grp
import itertools
import os
import pwd
import shutil
import socket
import tempfile
import time
from pathlib import Path

from tests.loopback.platform import eventually
from tests.loopback.process import free_port

PROGRAM = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")

_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
default_login_user = {user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
mail_location = maildir:{folder}/mail
mail_fsync = never
auth_failure_delay = 0
auth_mechanisms = plain
login_trusted_networks = 127.0.0.1
mail_max_userip_connections = 100
{more}
passdb {{
  driver = passwd-file
  args = {folder}/passwords
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail
}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


class Dovecot:
    def __init__(self, login, password, certificate=None, settings=""):
        """`certificate` is a file with a certificate and its key. With it, there is STARTTLS, and a port for TLS."""
        self.port, self.tls_port = free_port(), free_port() if certificate else 0
        self._account, self._names = f"{login}:{{PLAIN}}{password}\n", itertools.count()
        tls = f"ssl_cert = <{certificate}\nssl_key = <{certificate}" if certificate else "ssl = no"
        self._more = f"{tls}\n{settings}"
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())

    async def __aenter__(self):
        folder = self._folder = Path(tempfile.mkdtemp(prefix="baton-dovecot-"))
        self.maildir = folder / "mail"
        for path in (folder, self.maildir, *(self.maildir / name for name in ("new", "cur", "tmp"))):
            path.mkdir(exist_ok=True)
            os.chown(path, self._user.pw_uid, self._user.pw_gid)
        (folder / "passwords").write_text(self._account, "utf-8")
        who = {"user": self._user.pw_name, "group": grp.getgrgid(self._user.pw_gid).gr_name}
        config = _CONFIG.format(folder=folder, port=self.port, tls_port=self.tls_port, more=self._more, **who)
        (folder / "dovecot.conf").write_text(config)
        self._process = await asyncio.create_subprocess_exec(PROGRAM, "-F", "-c", folder / "dovecot.conf")
        await eventually(lambda: self._process.returncode is not None or self._is_listening())
        assert self._process.returncode is None, "Dovecot did not start"
        return self

    async def __aexit__(self, *_):
        # Its children end with it. Asked politely, it would wait a second for them.
        self._process.kill()
        await self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def deliver(self, mail, at=None):
        """As a mail server does. `at` is the time of arrival."""
        name = f"{int(time.time())}.M{next(self._names):06}.loopback"
        (draft := self.maildir / "tmp" / name).write_bytes(mail)
        os.chown(draft, self._user.pw_uid, self._user.pw_gid)
        os.utime(draft, (at or time.time(),) * 2)
        draft.rename(self.maildir / "new" / name)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
