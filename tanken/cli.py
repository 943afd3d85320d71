"""The command line. Each command imports what it needs, so that `--help` and `status` answer at once."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from configs.errors import BadInput, RunFailed

app = typer.Typer(
    help="Distributed actor-learner training on Atari.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[str, typer.Argument(metavar="PRESET|FILE.toml", help="See `tanken presets`.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change.")]
Folder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The new run folder.")]
Redis = Annotated[str | None, typer.Option(metavar="URL", envvar="TANKEN_REDIS", help="A Redis to use for the replay.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def train(source: Source, out: Out, overrides: Overrides = None, redis: Redis = None) -> None:
    """Train a new run."""
    from configs.load import load, parse_overrides

    settings = load(source, parse_overrides(overrides or []))
    from tanken import launch

    launch.train(settings, out, redis)


@app.command()
def resume(run: Folder, overrides: Overrides = None, redis: Redis = None) -> None:
    """Go on from a run's last checkpoint."""
    from configs.load import parse_overrides
    from tanken import launch

    launch.resume(run, parse_overrides(overrides or []), redis)


@app.command()
def presets(source: Annotated[str | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None) -> None:
    """List the presets, or every setting of one."""
    from configs.load import PRESETS, load

    if source is None:
        for name, path in PRESETS.items():
            print(f"{name:15} {path.read_text().splitlines()[0].removeprefix('# ')}")
        return
    print("# A star marks the settings that `tanken resume` can change.")
    for name, value, meaning, adjustable in load(source).entries():
        print(f"{f'{name} = {json.dumps(value)}':36} # {'* ' * adjustable}{meaning}")


@app.command()
def bench(
    words: Annotated[list[str] | None, typer.Argument(metavar="[CASE]... [KEY=VALUE]...")] = None, as_json: Json = False
) -> None:
    """Measure speed on this machine. Without a case, all are run."""
    from configs.load import parse_overrides
    from tanken.bench import measure

    cases = [word for word in words or [] if "=" not in word]
    figures = measure(cases, parse_overrides(word for word in words or [] if "=" in word))
    if as_json:
        print(json.dumps(dict(figures)))
        return
    for name, figure in figures:
        print(f"{name:36} {figure}", flush=True)


def main() -> None:
    sys.path.append(str(Path.cwd()))  # for the user's own modules; last, so that none can hide ours
    try:
        app(prog_name="tanken")
    except (BadInput, RunFailed) as error:
        print(f"tanken: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
