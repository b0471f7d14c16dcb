"""Send mixed traffic to real `baton` processes while things break, then check every promise from outside."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.chaos.checks import CHECKS, answered
from benchmarks.chaos.guards import GUARDS, copy_source
from benchmarks.chaos.run import Run
from benchmarks.report import Table, positive, progress
from benchmarks.stores import add_store_option, database_server

_EXAMPLES = 10


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the traffic; the timing still varies")
    parser.add_argument("--messages", type=positive, default=60)
    parser.add_argument("--kills", type=int, default=3)
    add_store_option(parser)
    parser.add_argument("--without", choices=GUARDS, help="take this guard out, and succeed only if its check fails")
    parser.add_argument("--patience", type=positive, default=150, help="seconds of silence before an answer is lost")
    options = parser.parse_args()
    if not 0 <= options.kills <= options.messages:
        parser.error("--kills must be from 0 to the number of --messages")
    return options


def report(run, checks):
    """Print the verdicts with their evidence, and return the checks that failed."""
    evidence, table = run.evidence(), Table("Check", "Violations")
    findings = {check: list(check(evidence)) for check in checks}
    for check, found in findings.items():
        table.add(check.__doc__, str(len(found)))
    started = Counter(evidence.messages[number].kind for number in run.script.started)
    notices = Counter(notice.shown.text[:70] for notice in evidence.notices)
    table.show(
        f"Seed {run.options.seed} on {run.options.store}: {len(evidence.messages)} messages, "
        f"{len(evidence.answer_to)} answered, {len(evidence.notice_to)} with a failure notice, "
        f"{started['child']} children, {started['job']} jobs, {len(list(run.workspace.glob('*.txt')))} edits, "
        f"{sum(post.is_marked for post in run.posts)} posts marked as possible repeats.",
        ", ".join(f"{count} {name}" for name, count in sorted((run.faults.counts + run.script.counts).items())) + ".",
        f"{run.baton.log.count('Traceback (most')} tracebacks logged, {len(run.model.refusals)} malformed requests.",
        *(f"Notice, {count} times: {text!r}" for text, count in notices.most_common(_EXAMPLES)),
    )
    for check, found in findings.items():
        for finding in found[:_EXAMPLES]:
            print(f"{check.__name__}: {finding}")
    (run.folder / "posts.txt").write_text(
        "".join(f"{post.at:.2f} {post.written_at:.2f} {post}\n" for post in run.posts)
    )
    return {check for check, found in findings.items() if found}


def main():
    options = parse()
    guard = GUARDS.get(options.without)

    def is_proven(evidence):
        # That an answer never comes is known only at the end.
        return guard and all(check is not answered and any(check(evidence)) for check in guard.checks)

    folder = Path(tempfile.mkdtemp(prefix="baton-chaos-"))
    progress(f"The log and the state are in {folder}, which is kept if the run fails.")
    copy_source(folder / "source", guard)
    with database_server(options.store) as postgres:
        run = Run(options, folder, postgres)
        asyncio.run(run.execute(is_proven))
    failed = report(run, guard.checks if guard else CHECKS)
    if guard:
        if unmoved := [check.__name__ for check in guard.checks if check not in failed]:
            sys.exit(f"Without {options.without}, {' and '.join(unmoved)} still held. Try more --messages or --kills.")
        print(
            f"Without {options.without}, {' and '.join(check.__name__ for check in guard.checks)} failed, as expected."
        )
    elif failed:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
