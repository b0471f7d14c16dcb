import contextvars
import json
import logging

from gateway.util.logs import JsonFormatter, current_run
from gateway.util.secrets import Redactor


def test_a_json_line_has_the_runs_ids_and_no_secret():
    secret = 'pä"ss\\word'

    def line(**fields):
        return json.loads(
            JsonFormatter(Redactor([secret])).format(logging.makeLogRecord({"levelname": "INFO"} | fields))
        )

    in_run = contextvars.copy_context()
    in_run.run(current_run.set, ("r1", "agent:main:main", "s1"))
    failed = in_run.run(line, msg="a\n%s", args=(secret,), exc_info=(ValueError, ValueError(secret), None))
    assert (failed["message"], failed["exception"]) == ("a\n[secret]", "ValueError: [secret]")
    assert (failed["run_id"], failed["session_key"], failed["session_id"]) == ("r1", "agent:main:main", "s1")
    about_another = in_run.run(line, run_id="r2")
    assert about_another["run_id"] == "r2" and "session_id" not in about_another
    assert "run_id" not in line()
