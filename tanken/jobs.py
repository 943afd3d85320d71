"""Speaks to a Ray cluster through its Jobs API, from a machine that has only the dashboard's address and token."""

import json
import logging
import secrets
import shlex
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient
from ray.util.state import list_nodes

from actors.ray.cluster import knock
from configs.errors import BadInput, RunFailed
from configs.load import dump
from configs.settings import Settings
from tanken.bundle import bundle
from tanken.control import STOP_PATIENCE
from tanken.provenance import SUBMITTED, describe_code

SETTINGS_FILE = "tanken-settings.toml"
ANSWER_PATIENCE = STOP_PATIENCE + 60  # seconds


class Jobs:
    def __init__(self, dashboard: str) -> None:
        if not dashboard.startswith(("http://", "https://")):
            raise BadInput(f"--ray {dashboard} is not a dashboard's address. Write it as http://HOST:8265.")
        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        self.dashboard = dashboard.rstrip("/")
        try:
            knock(self.dashboard)
            self.client = JobSubmissionClient(self.dashboard)
            self.nodes = [node for node in list_nodes(self.dashboard, limit=10_000) if node.state == "ALIVE"]
        except AuthenticationError:
            raise BadInput(f"{dashboard} wants its token. Put it in RAY_AUTH_TOKEN or ~/.ray/auth_token.") from None
        except (OSError, RuntimeError, ValueError) as error:
            raise BadInput(f"Cannot reach a Ray dashboard at {dashboard}: {error}. Check the address.") from None

    def submit(self, settings: Settings, out: str, files: Iterable[Path] = ()) -> str:
        """Starts a run, or goes on with the one in `out`. Returns the job's id."""
        if not out.startswith(("/", "~")):
            raise BadInput(
                f"--out {out} would lie in the job's temporary directory, which Ray deletes. "
                "Give an absolute path on the cluster, on a volume that lasts."
            )
        has_gpu = any(node.resources_total.get("GPU") for node in self.nodes)
        wants_gpu = settings.device.startswith("cuda") or (settings.device == "auto" and has_gpu)
        texts = {SETTINGS_FILE: dump(settings), SUBMITTED: json.dumps(describe_code(Path.cwd()))}
        with bundle(files, texts) as code:
            words = ["train", SETTINGS_FILE, "--out", out, "--ray", "auto", "--resume"]
            return self._start(words, code, metadata={"tanken_run": out}, entrypoint_num_gpus=int(wants_gpu) or None)

    def ask(self, command: str, run: str, *words: str) -> str:
        """Runs a short command on a run's node, and returns its answer. `run` is its folder or its job's id."""
        jobs: list[Any] = [job for job in self.client.list_jobs() if "tanken_run" in (job.metadata or {})]
        ours = [job for job in jobs if run in (job.submission_id, job.metadata["tanken_run"])]
        job = max(ours, key=lambda job: (job.status == JobStatus.RUNNING, job.start_time or 0), default=None)
        place = {}
        if job is not None:
            run = job.metadata["tanken_run"]
            if job.status == JobStatus.PENDING:
                return self._answer_for_pending(command, job)
            if job.driver_node_id in {node.node_id for node in self.nodes}:
                place = {"entrypoint_label_selector": {"ray.io/node-id": job.driver_node_id}}
        with bundle([], {}) as code:
            return self._await_answer(self._start([command, run, *words], code, **place), job)

    def _answer_for_pending(self, command: str, job: Any) -> str:
        if command != "stop":
            raise BadInput(f"Job {job.submission_id} has not started: {job.message} Ask again later.")
        self.client.stop_job(job.submission_id)
        return f"Withdrew job {job.submission_id}, which had not started."

    def _start(self, words: list[str], code: Path, **options: Any) -> str:
        runtime_env = {
            "working_dir": str(code),
            # Nodes that share a disk each replace the folder as they install it: not while the learner imports.
            "config": {"eager_install": False},
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_PATIENCE)},  # `ray job stop` would kill after 3 s
        }
        try:
            return self.client.submit_job(
                submission_id=f"tanken-{words[0]}-{secrets.token_hex(4)}",
                entrypoint=shlex.join(["exec", "python", "-u", "-m", "tanken", *words]),
                runtime_env=runtime_env,
                **options,
            )
        except (OSError, RuntimeError) as error:
            raise RunFailed(f"The cluster did not take the job: {error}") from None

    def _await_answer(self, errand: str, job: Any) -> str:
        deadline = time.monotonic() + ANSWER_PATIENCE
        while not (info := self.client.get_job_info(errand)).status.is_terminal():
            if time.monotonic() > deadline:
                self.client.stop_job(errand)
                raise RunFailed(f"The cluster did not answer within {ANSWER_PATIENCE} s: {info.message}")
            time.sleep(0.2)
        answer = self._last_line(errand) or str(info.message)
        self.client.delete_job(errand)
        if info.status == JobStatus.SUCCEEDED:
            return answer
        if job is not None and job.status == JobStatus.FAILED:
            answer += f" Job {job.submission_id} failed: {self._last_line(job.submission_id)}"
        raise (BadInput if info.driver_exit_code == 2 else RunFailed)(answer)

    def _last_line(self, job_id: str) -> str:
        return self.client.get_job_logs(job_id).strip().rpartition("\n")[2].removeprefix("tanken: ")
