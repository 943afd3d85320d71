"""The command line. Each command imports what it needs, so that `--help` and `status` answer at once."""

import json
import os
import re
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from actors.imports import lasting_imports
from configs.errors import BadInput, RunFailed
from configs.paths import absolute
from tanken import api, control
from tanken.folder import RunFolder
from tanken.guard import guarded
from tanken.output import flush, reserve_stdout

app = typer.Typer(
    help="Distributed actor-learner training on Atari and Gymnasium environments.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Source = Annotated[str, typer.Argument(metavar="PRESET|FILE.toml", help="See `tanken presets`.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change.")]
Folder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[str, typer.Option(metavar="RUN", help="The new run folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Redis = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="TANKEN_REDIS", help="Your own Redis. TANKEN_REDIS keeps a password unseen."),
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Join this Ray cluster: HOST:PORT or auto.")]
Dashboard = Annotated[
    str | None, typer.Option("--ray", metavar="URL", help="The dashboard of the run's cluster. RUN may be a job's id.")
]


def command(name: str | None = None) -> Callable[[Callable[..., None]], Any]:
    """Registers a command whose failures, even to print its answer, end in one line."""

    def register(function: Callable[..., None]) -> Any:
        @wraps(function)
        def run(**arguments: Any) -> None:
            with guarded():
                try:
                    function(**arguments)
                finally:
                    flush(sys.stdout)

        return app.command(name)(run)

    return register


@command()
def train(
    source: Source,
    out: Out,
    overrides: Overrides = None,
    ray: Ray = None,
    redis: Redis = None,
    may_resume: Annotated[bool, typer.Option("--resume", help="If RUN holds this run already, go on with it.")] = False,
) -> None:
    """Train a new run."""
    from configs.load import load, parse_overrides

    settings = load(source, parse_overrides(overrides or []))
    with lasting_imports():
        from tanken.training import launch

    launch.train(settings, out, ray, redis, may_resume)


@command()
def resume(run: Folder, overrides: Overrides = None, ray: Ray = None, redis: Redis = None) -> None:
    """Go on from a run's last checkpoint."""
    with lasting_imports():
        from configs.load import parse_overrides
        from tanken.training import launch

    launch.resume(run, parse_overrides(overrides or []), ray, redis)


@command()
def submit(
    source: Source,
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder: an absolute path on the cluster.")],
    ray: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard, such as http://HOST:8265.")],
    overrides: Overrides = None,
    include: Annotated[list[Path] | None, typer.Option(help="A data file or folder to send too.")] = None,
) -> None:
    """Send a run to a Ray cluster as a job, with the modules of this folder that it imports."""
    with lasting_imports():
        from actors.envs.task import find_task
        from configs.load import load, parse_overrides
        from tanken.algorithms import check_users_bonus
        from tanken.bundle import choose_files
        from tanken.jobs import Jobs
        from tanken.training.hooks import users_hooks

    settings = load(source, parse_overrides(overrides or []))
    with guarded():  # so that the user's code leaves us in this folder
        check_users_bonus(settings, find_task(settings))
        users_hooks(settings)
    files = choose_files(settings, include or [])
    jobs = Jobs(ray)
    job = jobs.submit(settings, out, files.sent)
    print(f"Job: {job}\nDashboard: {jobs.dashboard}/#/jobs/{job}\nWatch it: tanken status {job} --ray {jobs.dashboard}")
    print(*files.describe(), sep="\n")


@command()
def status(run: Folder, ray: Dashboard = None, as_json: Json = False) -> None:
    """Show how a run is doing, and whether more workers would help."""
    print_json = reserve_stdout() if as_json else None
    found = json.loads(_ask(ray, "status", run, "--json")) if ray else RunFolder(run).status()
    if print_json:
        print_json(found)
        return
    from tanken.training.display import describe

    for name, fact in ({"state": found["state"]} | describe(found)).items():
        print(f"{name:14} {fact}")
    for worker in found["workers"]:
        print(f"  {worker['name']:12} node {worker['node'][:12]}  pid {worker['pid']}")


@command()
def scale(run: Folder, workers: Annotated[int, typer.Argument(metavar="N")], ray: Dashboard = None) -> None:
    """Change the number of a running run's workers."""
    print(_ask(ray, "scale", run, "--", str(workers)) if ray else control.scale(RunFolder(run), workers))


@command()
def stop(run: Folder, ray: Dashboard = None) -> None:
    """Have a run save a checkpoint and exit."""
    print(_ask(ray, "stop", run) if ray else control.stop(RunFolder(run)))


@command("eval")
def evaluate(
    words: Annotated[
        list[str], typer.Argument(metavar="RUN... [env.KEY=VALUE]...", help="Runs or folders of runs, and settings.")
    ],
    episodes: Annotated[int, typer.Option(metavar="N")] = 10,
    seed: Annotated[int, typer.Option(metavar="S")] = 0,
    policy: Annotated[
        str, typer.Option(metavar="task|explore", help="The evaluated policy, or the collecting one.")
    ] = "task",
    checkpoint: Annotated[str | None, typer.Option(metavar="FRAMES|FILE", help="A kept one; else the newest.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE.mp4", help="Record one episode.")] = None,
    mode: Annotated[
        bool | None,
        typer.Option("--mode/--sample", help="Dreamer: take the likeliest action, or sample; else eval.mode."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Play whole episodes from a checkpoint of each run."""
    print_json = reserve_stdout() if as_json else None
    from configs.load import parse_overrides

    runs = [word for word in words if not re.match(r"[\w.]+=", word) or Path(word).is_dir()]
    overrides = parse_overrides(word for word in words if word not in runs)
    if not runs:
        raise BadInput("Give a run folder to evaluate.")
    is_one = len(runs) == 1 and RunFolder(runs[0]).holds_run
    if video and not is_one:
        raise BadInput("A video is of one run. Give that run's own folder.")
    with lasting_imports():
        from tanken.evaluation import many, scoring
        from tanken.evaluation.agent import Agent

    def load(run: str | Path) -> Agent:
        return Agent(run, policy, checkpoint, mode, overrides)

    if is_one:
        video = video and absolute(video)
        result = scoring.evaluate(load(runs[0]), episodes, seed, video)
        (print_json or scoring.print_result)(result)
    elif print_json:
        results = list(many.evaluate_each(runs, load, episodes, seed))
        print_json({"runs": results, "methods": many.summarise_seeds(results)})
    else:
        many.print_results(many.evaluate_each(runs, load, episodes, seed))


@command()
def preview(
    game: Annotated[str, typer.Argument(metavar="GAME", help="An Atari game, or a Gymnasium id.")],
    overrides: Overrides = None,
    preset: Annotated[str, typer.Option(metavar="PRESET|FILE.toml", help="Whose settings to use.")] = "dreamer-small",
    out: Annotated[Path, typer.Option(metavar="FILE.png")] = Path("preview.png"),
) -> None:
    """Show what an agent will get from a game: its spaces, a picture, its rewards and its speed."""
    from configs.load import load, parse_overrides

    settings = load(preset, parse_overrides(overrides or []) | {"game": game})
    with lasting_imports():
        from tanken.preview import preview

    for line in preview(settings, absolute(out)):
        print(line)


@command()
def study(
    source: Annotated[str, typer.Argument(metavar="NAME|FILE.toml", help="See `tanken presets`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The study's folder.")],
    overrides: Overrides = None,
    ray: Ray = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs and their cost.")] = False,
) -> None:
    """Run methods x games x seeds. Run again, it goes on with what is left."""
    from configs.load import parse_overrides
    from configs.study import load_study
    from tanken.studies import launch

    plan, trials = load_study(source, parse_overrides(overrides or []))
    if dry_run:
        print(*launch.dry_run(trials, absolute(out)), sep="\n")
    else:
        launch.carry_out(plan, trials, absolute(out), ray)


@command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders that hold them.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html")],
    at: Annotated[
        float | None, typer.Option(metavar="FRAMES", help="Compare here; else where all runs were last evaluated.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="NAME[=NEW]", help="Show this one, in this order. Repeat it."),
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", metavar="NAME", help="Plot this too, such as loss/kl. Repeat it.")
    ] = None,
    by: Annotated[str, typer.Option(metavar="frames|time", help="The curves' axis.")] = "frames",
    smooth: Annotated[bool, typer.Option("--smooth", help="The papers' 9-point moving average.")] = False,
) -> None:
    """Compare runs in one HTML file, with its data, tables and figures in files beside it."""
    exports = api.report(*folders, out=out, at=at, methods=methods, metrics=metrics or (), by=by, smooth=smooth)
    print(f"Wrote {out}, and its tables and figures to {exports}")


@command()
def presets(source: Annotated[str | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None) -> None:
    """List the presets and studies, or every setting of a preset."""
    from configs.load import PRESETS, load
    from configs.study import STUDIES

    if source is None:
        for title, files in {"Presets": PRESETS, "Studies": STUDIES}.items():
            print(f"{title}:")
            for name, path in files.items():
                print(f"  {name:17} {path.read_text().splitlines()[0].removeprefix('# ')}")
        return
    entries = list(load(source).entries())
    print("# A star marks the settings that `tanken resume` can change.")
    for name, value, meaning, adjustable in entries:
        print(f"{f'{name} = {json.dumps(value)}':36} # {'* ' * adjustable}{meaning}")


@command()
def bench(
    words: Annotated[list[str] | None, typer.Argument(metavar="[CASE]... [KEY=VALUE]...")] = None, as_json: Json = False
) -> None:
    """Measure speed on this machine. Without a case, all are run."""
    print_json = reserve_stdout() if as_json else None
    with lasting_imports():
        from configs.load import parse_overrides
        from tanken.bench import measure

    cases = [word for word in words or [] if "=" not in word]
    figures = measure(cases, parse_overrides(word for word in words or [] if "=" in word))
    if print_json:
        print_json(dict(figures))
        return
    for name, figure in figures:
        print(f"{name:36} {figure}", flush=True)


def _ask(dashboard: str, *words: str) -> str:
    from tanken.jobs import Jobs

    return Jobs(dashboard).ask(*words)


def main() -> None:
    sys.path.append(str(Path.cwd()))  # for the user's own modules; last, so that none can hide ours
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # torch's idle threads would spin on the workers' cores
    try:
        app(prog_name="tanken")
    except (BadInput, RunFailed) as error:
        print(f"tanken: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
