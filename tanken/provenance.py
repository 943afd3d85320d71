"""What makes a run: the code, the packages and the hardware."""

import json
import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from tanken.redaction import redact

if TYPE_CHECKING:
    import torch

SUBMITTED = "tanken-code.json"  # a job has no repository, so `submit` sends its record of the code along
MAX_DIFF = 1_000_000  # characters


def provenance(folder: Path, device: "torch.device") -> dict[str, Any]:
    """Of a run that the user starts in `folder`."""
    import torch  # late, since asking a cluster for a status does without it

    submitted = folder / SUBMITTED
    code = json.loads(submitted.read_bytes()) if submitted.exists() else describe_code(folder)
    hardware = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": _processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }
    software = {"python": platform.python_version(), "cuda": torch.version.cuda, "packages": _packages()}
    return {"time": datetime.now(UTC).isoformat(timespec="seconds")} | code | hardware | software


def describe_code(folder: Path) -> dict[str, Any]:
    """tanken's version, the repository that holds `folder`, and tanken's own if it runs from a clone."""
    clone = Path(__file__).parent.parent
    ours = _repository(clone) if (clone / ".git").exists() else None
    theirs = ours if ours and folder == clone else _repository(folder)
    return {"tanken": _packages().get("tanken"), "git": theirs, "tanken_git": None if ours == theirs else ours}


def _repository(folder: Path) -> dict[str, Any] | None:
    """Only tracked Python files give their changes, since settings and data may hold anything. No remote is read."""
    if not (commit := _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").strip()):
        return None
    changed = _git(folder, "diff", "HEAD", "--name-only", "-z").split("\0")[:-1]
    plain = "--unified=0", "--no-ext-diff", "--no-textconv", "--no-color", "--src-prefix=a/", "--dst-prefix=b/"
    diff = _git(folder, "diff", "HEAD", *plain, "--", ":(top)*.py") if changed else ""
    diff = re.sub(r"(?m)^(@@ .*? @@).*", r"\1", diff)  # git quotes an unchanged line there
    return {"commit": commit, "changed": changed, "diff": redact(diff) if len(diff) <= MAX_DIFF else None}


def _git(folder: Path, *words: str) -> str:
    """Nothing outside a repository, or without git."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    try:
        return subprocess.run(command, capture_output=True).stdout.decode(errors="replace")
    except FileNotFoundError:
        return ""


@cache
def _packages() -> dict[str, str]:
    """Names and versions alone: where a package came from may hold a token. Of two copies, the imported one counts."""
    found = reversed([distribution.metadata for distribution in distributions()])
    return dict(sorted({about["Name"]: about["Version"] for about in found if "Name" in about}.items()))


def _processor() -> str:
    about = Path("/proc/cpuinfo")
    name = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    return name[1] if name else platform.machine()
