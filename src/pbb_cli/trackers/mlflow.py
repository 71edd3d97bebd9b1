"""A run in MLflow.

The address comes from MLflow's own environment variables, and never from a run's folder. No artifact is logged,
since its address would come from the store, and the default store is a file that someone else may have supplied.
"""

import logging
import os
import re
import textwrap
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from filelock import FileLock
from sqlalchemy import make_url

from pbb_cli.report.summary import headline, summarise
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.trackers import Ending, Settings, Step, figures_of

# MLflow reads some of these as it is imported. Any that the user has set is left as it is.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",  # it would close our log's file, and print lines of its own
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # which may be JSON
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # by default, a server that is down is tried for minutes
}
for _name, _value in _ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
logging.getLogger("mlflow").addHandler(logging.NullHandler())


from mlflow import MlflowClient, MlflowException, get_tracking_uri  # noqa: E402
from mlflow.entities import Metric, Param, Run, RunTag  # noqa: E402

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_LONGEST_TEXT = 5000  # that every server takes, as a tag or a parameter


class Mlflow:
    def __init__(self, folder: RunFolder) -> None:
        self._id_file = folder.path / "mlflow_run.txt"
        self._folder = folder
        self._run_id = ""
        address = get_tracking_uri()
        # Without the lock, the jobs of a sweep would all create the tables of a new SQLite file at once.
        with (
            FileLock(f"{make_url(address).database}.lock") if address.startswith("sqlite") else nullcontext()
        ):
            self._client = MlflowClient(address)

    def begin(self, name: str, settings: Settings) -> set[Step]:
        run = self._earlier_run() or self._client.create_run(self._experiment(), run_name=name)
        self._run_id = run.info.run_id
        write_atomically(self._id_file, f"{self._run_id}\n")
        self._client.update_run(self._run_id, status="RUNNING")
        # A parameter cannot be changed, so one such as `device` keeps the value that the run began with.
        new = {key: _as_text(value) for key, value in settings.items() if key not in run.data.params}
        self._log(params=[Param(key, text[:_LONGEST_TEXT]) for key, text in new.items()])
        self._tag({"pbb.folder": str(self._folder.path.absolute())})
        return {
            (curve, metric.step)
            for curve in run.data.metrics
            for metric in self._client.get_metric_history(self._run_id, curve)
        }

    def _earlier_run(self) -> Run | None:
        """Return the folder's unfinished run, or None. The store lacks it if the folder comes from elsewhere."""
        run_id = self._id_file.read_text(errors="replace").strip() if self._id_file.is_file() else ""
        if not re.fullmatch(r"[0-9a-f-]{32,36}", run_id):
            return None
        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
                return None
            raise
        is_open = run.info.lifecycle_stage == "active" and run.info.status != _STATUS["finished"]
        return run if is_open else None

    def _experiment(self) -> str:
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "pbb"
        if found := self._client.get_experiment_by_name(name):
            return found.experiment_id
        try:
            return self._client.create_experiment(name)
        except MlflowException:
            if found := self._client.get_experiment_by_name(name):  # another job was quicker
                return found.experiment_id
            raise

    def add(self, points: Mapping[Step, float]) -> None:
        now = int(1000 * time.time())
        self._log(metrics=[Metric(curve, value, now, epoch) for (curve, epoch), value in points.items()])

    def conclude(self, result: Result) -> None:
        statement = result.statement()
        tags = {"pbb.claim": headline(result), "mlflow.note.content": _description(summarise(result))}
        for kind, notices in (("assumption", statement.assumptions), ("warning", statement.warnings)):
            tags |= {f"pbb.{kind}.{number}": str(each) for number, each in enumerate(notices, start=1)}
        self._tag(tags)  # first, so that no failure can leave a limit without its conditions
        self.add({(name, 0): value for figures in figures_of(result) for name, value in figures.items()})

    def end(self, ending: Ending) -> None:
        self._client.set_terminated(self._run_id, _STATUS[ending])

    def _tag(self, tags: Mapping[str, str]) -> None:
        self._log(tags=[RunTag(key, text[:_LONGEST_TEXT]) for key, text in tags.items()])

    def _log(self, **batch: Any) -> None:
        self._client.log_batch(self._run_id, **batch, synchronous=True)


def _as_text(value: object) -> str:
    """Return a value as a command line spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _description(summary: str) -> str:
    """Return the summary in Markdown. A long one is cut between lines, so that no figure is cut short."""
    text, rest = textwrap.indent(summary, "    "), "\n\nThe rest is in the run's table.txt."
    if len(text) <= _LONGEST_TEXT:
        return text
    return text[: _LONGEST_TEXT - len(rest)].rpartition("\n")[0] + rest


build = Mlflow
