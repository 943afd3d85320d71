"""Starts a Ray that stays on this machine."""

import logging
import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader

LOCAL_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the only switch that puts every port on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_worker_niceness": "0",  # at Ray's 15, a learner on the CPU starves new workers and the evaluator
}


@contextmanager
def private_home() -> Iterator[Path]:
    """While this lasts, Ray's processes start on loopback and contact nothing outside the machine.

    A Ray head asks cloud metadata addresses where it runs, whatever its settings, unless its HOME holds
    ray_bootstrap_config.yaml. So it gets a HOME of its own.
    """
    # Not in TMPDIR, which may be too deep for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="tanken-ray-", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        token = Path(home, "token")
        token.write_text(secrets.token_hex(32))
        with (
            patch.dict(os.environ, LOCAL_ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(token)),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from the environment on import
        ):
            AuthenticationTokenLoader.instance().reset_cache()  # of an earlier run in this process
            yield Path(home)


@contextmanager
def local_ray(on_sigterm: Callable[[], None]) -> Iterator[None]:
    with private_home() as home:
        try:
            with patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
                _init(home, on_sigterm, address="local", include_dashboard=False, _temp_dir=str(home))
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _init(empty_folder: Path, on_sigterm: Callable[[], None], **options: Any) -> None:
    """ray.init, without two of its habits.

    It takes over SIGTERM, and it puts the current folder first on the workers' import path, where a user's
    replay.py would hide ours.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with chdir(empty_folder), patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            ray.init(logging_level=logging.ERROR, **options)
    except SystemExit:  # from Ray's handler
        on_sigterm()
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
