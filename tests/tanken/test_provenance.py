import json
import subprocess

import pytest
import torch
from helpers import lines, overrides

import tanken
from tanken.provenance import SUBMITTED, describe_code, provenance
from tanken.redaction import redact


@pytest.fixture
def git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, **options):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *identity, *words], text=True, **options).strip()

    run("init", "-q")
    (tmp_path / "bonus.py").write_text('OLD = "hush-committed"\nscale = 1\n')
    (tmp_path / ".env").touch()
    run("add", ".")
    run("commit", "-qm", "Begin")
    return run


def test_a_run_records_what_made_it_and_no_secret(tmp_path, git, monkeypatch):
    git("remote", "add", "origin", "https://me:hush-remote@example.invalid/x.git")
    monkeypatch.setenv("MY_TOKEN", "hush-variable")
    with (tmp_path / "bonus.py").open("a") as file:
        file.write('scale = 2\nAPI_KEY = "hush-literal"\nlogin("hush-variable")\n')
    (tmp_path / ".env").write_text("X=hush-tracked")
    (tmp_path / "hush.py").write_text("untracked = 'hush'")
    tanken.train("a3c", "run", **overrides("a3c", frames=10))
    git("commit", "-qam", "Go on")
    frames = tanken.resume("run", frames=20)["frames"]

    first, second = lines("run/provenance.jsonl")
    assert (first["git"]["commit"], first["git"]["changed"]) == (git("rev-parse", "HEAD^"), [".env", "bonus.py"])
    assert '+scale = 2\n+API_KEY = "[redacted]"' in first["git"]["diff"]
    assert first["frames"] == 0 < second["frames"] < frames
    assert (first["packages"]["torch"], first["tanken"]) == (torch.__version__, first["packages"]["tanken"])
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    (row,) = tanken.results("run")
    assert row["commit"] == f"{first['git']['commit'][:10]} with changes; {git('rev-parse', 'HEAD')[:10]}"
    assert row["hardware"] == first["cpu"]


def test_the_changes_apply_to_their_commit_and_reach_a_job(tmp_path, git, tmp_path_factory):
    (tmp_path / "bonus.py").write_text(edited := 'OLD = "hush-committed"\nscale = 3\n')
    job = tmp_path_factory.mktemp("job")
    assert provenance(job, torch.device("cpu"))["git"] is None
    (job / SUBMITTED).write_text(json.dumps(describe_code(tmp_path)))
    git("checkout", "-q", ".")
    git("apply", "--unidiff-zero", input=provenance(job, torch.device("cpu"))["git"]["diff"])
    assert (tmp_path / "bonus.py").read_text() == edited


@pytest.mark.parametrize(
    "text",
    [
        "redis://:hush@host:6379/0",
        "https://host/data?x=1&access_token=hush&y=2",
        'os.environ["WANDB_API_KEY"] = "hush"',
        "def f(password: str = 'hush'):",
        'wandb.login(key="hush0123456789abcdef0123456789")',
        "Bearer hush.0123456789",
        "use(ghp_hush0123456789abcdef0123456789)",
        "-----BEGIN RSA PRIVATE KEY-----\n+hush\n+-----END",
    ],
)
def test_secrets_are_hidden(text):
    assert "hush" not in str(redact({"env.kwargs": {"list": [text], "client_secret": "hush"}}))


def test_ordinary_code_and_settings_stay():
    plain = {"code": 'tokens = "abc"\nrow.get(key="score")\nx @ y  # https://a.invalid/@me', "start_token": 0}
    assert redact(plain) == plain
