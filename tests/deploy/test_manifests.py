"""What can be checked of the files in deploy/ without a cluster."""

import json
import re
import shlex
import tomllib
from itertools import takewhile
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

from configs.load import load, parse_overrides

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
KUBERNETES = {item["kind"]: item for item in yaml.safe_load_all((DEPLOY / "rayjob.yaml").read_text())}
JOB = KUBERNETES["RayJob"]["spec"]
HEAD = JOB["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
REDIS = KUBERNETES["Deployment"]["spec"]["template"]["spec"]


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    cluster = yaml.safe_load((DEPLOY / "cluster.yaml").read_text())
    jsonschema.validate(cluster, schema)
    assert cluster["available_node_types"][cluster["head_node_type"]]["resources"]["GPU"] == 1


@pytest.mark.parametrize("path", ["deploy/rayjob.yaml", "deploy/slurm.sh", "docs/deploy.md"])
def test_commands_name_a_preset_and_valid_settings(path):
    starts = r"(?:tanken train|tanken submit|sbatch deploy/slurm\.sh)"
    commands = re.findall(starts + r" (\w.*)", (ROOT / path).read_text())
    assert commands
    for command in commands:
        preset, *words = takewhile(lambda word: not word.startswith("--"), shlex.split(command))
        load(preset, parse_overrides(words))


def test_a_retried_job_finds_its_run_on_the_volume():
    words = shlex.split(JOB["entrypoint"])
    [mount], [volume] = HEAD["containers"][0]["volumeMounts"], HEAD["volumes"]
    assert "--resume" in words
    out = words[words.index("--out") + 1]
    assert Path(out).is_relative_to(mount["mountPath"])
    assert JOB["metadata"]["tanken_run"] == out
    assert mount["name"] == volume["name"]
    assert volume["persistentVolumeClaim"]["claimName"] == KUBERNETES["PersistentVolumeClaim"]["metadata"]["name"]


def test_the_password_comes_from_a_secret_and_reaches_no_command_line():
    assert "Secret" not in KUBERNETES
    head, redis = HEAD["containers"][0], REDIS["containers"][0]
    password, url = head["env"]  # Kubernetes expands only the variables defined earlier
    assert "secretKeyRef" in password["valueFrom"]
    assert redis["env"] == [password]
    expansion = f"$({password['name']})"
    assert url["value"] == f"redis://:{expansion}@{KUBERNETES['Service']['metadata']['name']}:6379"
    assert expansion not in " ".join([JOB["entrypoint"], *redis["command"], *redis["args"]])


@pytest.mark.parametrize("path", sorted(DEPLOY.iterdir()), ids=lambda path: path.name)
def test_no_file_holds_a_secret(path):
    literal = r"""redis://[^/@\s]*:[^$]\S*@|requirepass +"?[^"$]|RAY_AUTH_TOKEN\b|[0-9a-f]{32}|AKIA[0-9A-Z]{16}"""
    assert not re.findall(literal, path.read_text())


def test_the_image_is_given_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {f"!{name}" for name in packages} <= set((ROOT / ".dockerignore").read_text().splitlines())
