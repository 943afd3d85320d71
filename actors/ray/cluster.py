"""Starts a Ray that stays on this machine, or joins a cluster."""

import logging
import os
import secrets
import shutil
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import ray
from ray._private import ray_constants
from ray._private.authentication_test_utils import reset_auth_token_state
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray._private.services import ConsolePopen
from ray._private.utils import get_num_cpus
from ray.exceptions import AuthenticationError

from actors.ray.reaper import reaped_on_death
from actors.signals import job_signals_blocked
from configs.errors import BadInput

LOCAL_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the only switch that puts every port on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_worker_niceness": "0",  # at Ray's 15, a learner on the CPU starves new workers and the evaluator
}


class Cluster(NamedTuple):
    """A Ray that this process is connected to."""

    host: str  # this node's address
    dashboard: str | None
    token_hint: str  # how a user gets the token
    logs: Path  # the folder that the dashboard shows for this node

    @property
    def cores(self) -> int:
        """Those that its nodes offer to workers now."""
        return int(ray.cluster_resources().get("CPU", 0))


@contextmanager
def private_home() -> Iterator[Path]:
    """A folder that only its owner can enter. While it lasts, Ray's processes start on loopback with a new token.

    They must get the folder as HOME: a Ray head queries cloud metadata addresses, whatever its settings, unless its
    HOME holds ray_bootstrap_config.yaml. Ray opens its temporary folder to all users, so that must be a subfolder.
    """
    # Not in TMPDIR, which may be too deep for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="tanken-ray-", dir="/tmp", ignore_cleanup_errors=True) as name:
        home = Path(name)
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        (home / "token").touch(0o600)
        (home / "token").write_text(secrets.token_hex(32))
        try:
            with (
                patch.dict(os.environ, LOCAL_ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(home / "token")),
                patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment on import
            ):
                os.environ.pop("RAY_AUTH_TOKEN", None)  # another cluster's
                reset_auth_token_state()  # Ray caches the mode and the token
                yield home
        finally:
            reset_auth_token_state()


@contextmanager
def local_ray(dashboard: bool, on_sigterm: Callable[[], None]) -> Iterator[Cluster | None]:
    """Gives None if SIGTERM came while Ray was starting.

    Its processes block the signals that end a job: if the raylet went first, Ray could end this process unsaved.
    """
    if ray.is_initialized():
        raise BadInput('This process is connected to Ray already. To use that cluster, pass ray="auto".')
    others = set(psutil.Process().children(recursive=True))
    with private_home() as home, patch.object(ConsolePopen, "terminate", _kill_family):
        try:
            try:
                with patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()), job_signals_blocked():
                    cluster = _init(f"cat {home}/token", "local", include_dashboard=dashboard, _temp_dir=f"{home}/ray")
            except SystemExit:  # from Ray's own handler
                on_sigterm()
                cluster = None
            with reaped_on_death(set(psutil.Process().children(recursive=True)) - others, home):
                yield cluster
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def joined_ray(address: str) -> Iterator[Cluster]:
    if ray.is_initialized():  # by the user's script, or this is a study's task
        yield _describe("ray get-auth-token")
        return
    if "://" in address:
        raise BadInput(f"--ray {address} is not a cluster's HOST:PORT, or auto. For a dashboard use `tanken submit`.")
    try:
        if address != "auto":  # Ray itself would try for minutes
            knock(f"//{address}")
        cluster = _init("ray get-auth-token", address)
    except (OSError, ValueError, AuthenticationError) as error:
        raise BadInput(
            f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}. Run this on one of its "
            "nodes, with the head's HOST:PORT or auto, and its token in RAY_AUTH_TOKEN."
        ) from None
    try:
        with _own_working_dir():
            yield cluster
    finally:
        ray.shutdown()


@contextmanager
def _own_working_dir() -> Iterator[None]:
    """A node that shares this one's disk deletes a job's folder as it installs its own copy, and then getcwd fails."""
    here = Path.cwd()
    if here.parent.name != "working_dir_files":
        yield
        return
    with tempfile.TemporaryDirectory(dir=here.parent) as own, chdir(shutil.copytree(here, own, dirs_exist_ok=True)):
        yield


def local_cores() -> int:
    """Those that this process may use, within a container's quota and a scheduler's allocation."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(allowed, int(get_num_cpus(override_docker_cpu_warning=True))))


def is_job() -> bool:
    """Is this process the driver of a Ray job?"""
    return RAY_JOB_CONFIG_JSON_ENV_VAR in os.environ


def knock(url: str) -> None:
    """Raises OSError or ValueError unless something listens there."""
    parts = urlsplit(url)
    socket.create_connection((parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)), 5).close()


def _kill_family(parent: ConsolePopen) -> None:
    """In place of the SIGTERM by which Ray ends each of its processes, and they their children."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(parent.pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _init(token_hint: str, address: str, **options: Any) -> Cluster:
    """ray.init, without three of its habits.

    It takes over SIGTERM. It puts the current folder first on the workers' import path, where a user's replay.py
    would hide ours. And under `uv run` it uploads that folder.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with chdir(Path(__file__).parents[2]), patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            ray.init(address, logging_level=logging.ERROR, **options)
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    return _describe(token_hint)


def _describe(token_hint: str) -> Cluster:
    node: Any = ray._private.worker.global_worker.node
    dashboard = f"http://{node.webui_url}" if node.webui_url else None
    return Cluster(ray.util.get_node_ip_address(), dashboard, token_hint, Path(node.get_logs_dir_path()))
