"""Logs a run to W&B and to MLflow. Each is given the settings without their secrets, the metrics, and nothing else."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from configs.changes import affects_results
from configs.errors import BadInput, RunFailed
from configs.load import flatten
from configs.settings import Settings
from tanken.folder import RunFolder
from tanken.redaction import redact
from tanken.training.hooks import Hook, Row


def check_trackers(settings: Settings) -> None:
    for name in TRACKERS:
        if getattr(settings, name) and not find_spec(name):
            raise BadInput(f"The setting {name} needs the package {name}. Install it with `pip install {name}`.")
    if settings.mlflow:
        try:  # this also makes a new database, which a study's runs could not all do at once
            _mlflow_client().get_experiment_by_name(settings.mlflow)
        except Exception as error:
            raise BadInput(f"{_failure('mlflow', error)} Check MLFLOW_TRACKING_URI.") from None


def start_trackers(settings: Settings, folder: RunFolder, stack: ExitStack) -> list[Hook]:
    """Those that the settings name. `stack` ends them."""
    hooks = []
    for name, track in TRACKERS.items():
        if place := getattr(settings, name):
            config = redact(flatten(settings.model_dump()))
            title = f"{config['label'] or settings.algorithm}, {config['game']}, seed {settings.seed}"
            try:
                hooks.append(stack.enter_context(track(place, folder, title, config, _describe_changes(folder))))
            except Exception as error:
                mend = f"Mend that and run `tanken resume {folder.path}`, or add '{name}=\"\"' to go on without it."
                raise RunFailed(f"{_failure(name, error)} {mend}") from None
    return hooks


def _failure(name: str, error: Exception) -> str:
    cause = redact(str(error)).strip().partition("\n")[0]
    return f"Cannot use {name}: {cause.rstrip('.')}."


def _describe_changes(folder: RunFolder) -> str:
    changes = [change for change in folder.read_changes() if change.frames and affects_results(change.setting)]
    return "; ".join(f"{change.setting}={change.after} from {change.frames} frames" for change in changes)


@contextmanager
def _wandb(place: str, folder: RunFolder, title: str, config: dict[str, Any], changes: str) -> Iterator[Hook]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    # By itself it would send the output, the command line, the git remote and the code, which may hold secrets.
    private = wandb.Settings(
        console="off",
        disable_git=True,
        disable_code=True,
        x_disable_meta=True,
        x_save_requirements=False,
        save_code=False,
        symlink=False,
        quiet=True,
    )
    entity, _, project = place.rpartition("/")
    with wandb.init(
        entity=entity or None,
        project=project,
        id=folder.name,
        name=title,
        group=config["label"] or None,
        notes=changes or None,
        config=config,
        dir=folder.path,
        resume="allow",
        reinit="create_new",
        settings=private,
    ) as run:
        run.define_metric("*", step_metric="frames")  # its own step cannot go back, as an evaluation's frames do
        yield lambda row, _: run.log(row)


def _mlflow_client() -> Any:
    """The bare client sends only what it is given, and leaves the user's own active run alone."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    return MlflowClient()


@contextmanager
def _mlflow(place: str, folder: RunFolder, title: str, config: dict[str, Any], changes: str) -> Iterator[Hook]:
    client = _mlflow_client()
    from mlflow import MlflowException
    from mlflow.entities import Metric, Param

    try:
        experiment = client.create_experiment(place)
    except MlflowException:  # trying first is safe when a study's runs start together
        if not (existing := client.get_experiment_by_name(place)):
            raise
        experiment = existing.experiment_id
    if earlier := client.search_runs([experiment], f"tags.tanken_run = '{folder.name}'"):
        client.update_run(run := earlier[0].info.run_id, "RUNNING")
    else:
        run = client.create_run(experiment, tags={"tanken_run": folder.name}, run_name=title).info.run_id
        client.log_batch(run, params=[Param(name, str(value)) for name, value in config.items()])
    if changes:
        client.set_tag(run, "changes", changes)  # parameters cannot be changed

    def log(row: Row, _: Path) -> None:
        now, step = int(1e3 * time.time()), int(row["frames"])
        metrics = [Metric(re.sub(r"[^\w/-]", "_", name), value, now, step) for name, value in row.items()]
        client.log_batch(run, metrics, synchronous=False)  # so that a slow or lost server does not hold training up

    status = "FAILED"
    try:
        yield log
        status = "FINISHED"
    finally:
        with suppress(MlflowException):  # it has warned of the rows that it lost, and the run itself is saved
            client.set_terminated(run, status)


TRACKERS = {"wandb": _wandb, "mlflow": _mlflow}
