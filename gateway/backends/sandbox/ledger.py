"""Records where a running command can write, and which git risks there (see planted.py) are a person's own.

A ledger is a file in stateDir, locked by the command's supervisor. It keeps a second command from trusting what the
first has just planted, and lets a sweep that a power cut prevented be made later. Used by the supervisor.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from gateway.backends.sandbox.planted import Search, disarm, nearest
from gateway.backends.workspace.paths import opened

FOLDER = "commands"


class Ledger:
    """One command's ledger file. Line 1 says where it writes, and the last non-empty line lists the trusted risks."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        file.seek(0)
        head = json.loads(file.readline())
        self.pid: int = head["pid"]
        self.roots: list[str] = head["roots"]
        self.hidden: list[str] = head["hidden"]
        self.mounted: list[str] = head["mounted"]

    def trusted(self) -> set[str] | None:
        self.file.seek(0)
        lines = [line for line in self.file.read().split("\n")[1:-1] if line]
        return set(json.loads(lines[-1])) if lines else None

    def trust(self, marks: set[str]) -> None:
        if marks != self.trusted():
            os.write(self.file.fileno(), f"{json.dumps(sorted(marks))}\n".encode())

    def visit(self) -> None:
        """Tell its supervisor that another command has started in its folders, however briefly."""
        with suppress(FileNotFoundError), open(os.open(self.file.name, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(b"\n")

    def visits(self) -> int:
        with open(self.file.name) as file:
            return file.read().split("\n").count("")

    def marks(self) -> set[str]:
        """The marks of all the risks that are in the command's folders now."""
        return {risk.mark for _, risks in Search(self.roots, self.hidden) for risk in risks}

    def can_write(self, path: str, unmounted: Collection[str] = ()) -> bool:
        return nearest(path, {*self.roots, *self.mounted}.difference(unmounted)) in self.roots

    def overlaps(self, other: "Ledger") -> bool:
        return any(map(self.can_write, other.roots)) or any(map(other.can_write, self.roots))

    def sweep(self, unmounted: Collection[str] = (), spare: Callable[[str], bool] = lambda _: False) -> list[str]:
        """Disarm each risk that the command could have made, and say what was done."""
        trusted, done = self.trusted(), []
        if trusted is None:  # The command never started.
            return []
        for text, risks in Search(self.roots, self.hidden):
            new = [risk for risk in risks if risk.mark not in trusted]
            if new and self.can_write(new[0].path, unmounted) and not spare(new[0].path):
                try:
                    done.append(disarm(text, new))
                except (FileNotFoundError, NotADirectoryError):
                    continue  # A command has changed it, and will be swept after in its turn.
                except OSError as error:
                    done.append(f"{new[0].path}: {new[0].what} is STILL IN FORCE ({error.strerror})")
        return done

    def is_abandoned(self) -> bool:
        """Whether its supervisor is gone. If so, the caller now holds its lock."""
        with suppress(BlockingIOError):
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def clean_up(self) -> list[str]:
        """Sweep and remove an abandoned ledger, as its supervisor would have."""
        done = self.sweep() if os.path.exists(self.file.name) else []
        self.remove()
        return done

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.file.name)


def begin(folder: str, roots: list[str], hidden: list[str], mounted: list[str]) -> Ledger:
    """Make the ledger of a command that is about to start."""
    os.makedirs(folder, 0o700, exist_ok=True)
    with ExitStack() as stack:
        with opened(folder) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            file = open(f"{folder}/{os.urandom(8).hex()}", "a+")  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            head = {"pid": os.getpid(), "roots": roots, "hidden": hidden, "mounted": mounted}
            print(json.dumps(head), file=file, flush=True)
            own = Ledger(file)
            earlier = stack.enter_context(neighbours(own))
        running = []
        for other in earlier:
            while not (abandoned := other.is_abandoned()) and other.trusted() is None:
                time.sleep(0.005)
            if abandoned:
                other.clean_up()
            else:
                other.visit()
                running.append((other, other.trusted() or set()))
        marks = own.marks()
        for other, trusted in running:
            marks = {mark for mark in marks if mark in trusted or not other.can_write(mark.partition(" ")[2])}
        own.trust(marks)
    return own


@contextmanager
def neighbours(own: Ledger) -> Iterator[list[Ledger]]:
    """The ledgers of the other commands that can write where this one can."""
    with _all_in(os.path.dirname(own.file.name)) as ledgers:
        yield [each for each in ledgers if each.file.name != own.file.name and each.overlaps(own)]


def recover(folder: str) -> list[str]:
    """Sweep after the commands whose supervisors were killed, and say what was done."""
    if not os.path.isdir(folder):
        return []
    with _all_in(folder) as ledgers:
        return [note for ledger in ledgers if ledger.is_abandoned() for note in ledger.clean_up()]


@contextmanager
def _all_in(folder: str) -> Iterator[list[Ledger]]:
    with ExitStack() as stack:
        ledgers = []
        for name in sorted(os.listdir(folder)):
            with suppress(FileNotFoundError, ValueError):  # It has just ended, or is just being made.
                ledgers.append(Ledger(stack.enter_context(open(f"{folder}/{name}"))))
        yield ledgers
