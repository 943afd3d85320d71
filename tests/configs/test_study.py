import pytest

from configs.errors import BadInput
from configs.load import flatten, load, parse_overrides
from configs.study import load_study


def trials(source, *words):
    return load_study(source, parse_overrides(words))[1]


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("hard-exploration", 110),
        ("noisy-tv", 20),
        ("reward-noise", 30),
        ("maze", 60),
        ("catch", 45),
        ("maze-leads", 50),
    ],
)
def test_the_shipped_studies_have_a_folder_for_each_run(name, runs):
    for small in ("false", "true"):
        assert len({trial.path for trial in trials(name, f"small={small}")}) == runs


def test_the_methods_have_the_papers_settings():
    methods = {t.settings.label: t.settings for t in trials("hard-exploration", "seeds=1", "games=Gravitar")}
    scales = {name: s.bonus.scale for name, s in methods.items() if s.algorithm == "dreamer"}
    assert scales == {"product": 0.1, "curiosity": 0.1, "novelty": 0.06, "plan2explore": 1e-4, "dreamer": 0}
    assert (methods["novelty"].gamma, methods["novelty"].batch, methods["rainbow-cts"].frames) == (0.999, 50, 10**7)


def test_each_of_the_mazes_ablations_changes_one_setting():
    whole = flatten(trials("maze", "seeds=1", "methods=explore")[0].settings.model_dump())
    for trial in trials("maze-leads", "seeds=1"):
        own = flatten(trial.settings.model_dump())
        assert len({name for name in own if own[name] != whole[name]} - {"label"}) == 1


def test_an_override_reaches_every_method_that_has_the_setting():
    words = "methods=product,rainbow", "games=Pong", "seeds=2", "small=true", "frames=1e3", "model.deter=7"
    runs = trials("hard-exploration", *words)
    assert [str(run.path) for run in runs] == [f"Pong/{m}/seed-{s}" for s in (0, 1) for m in ("product", "rainbow")]
    assert [(run.settings.seed, run.settings.frames) for run in runs] == [(0, 1000), (0, 1000), (1, 1000), (1, 1000)]
    assert (runs[0].settings.model.deter, runs[0].settings.model.depth, runs[0].settings.gamma) == (7, 16, 0.999)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("frmes=5", "Did you mean frames"),
        ("seed=1", "Use seeds=N"),
        ("env.noisy_action=false", "varies env.noisy_action"),
        ("seeds=0", "greater than or equal to 1"),
        ("seeds=9999", "the limit is 10,000"),
        ("methods=rnd", "Choose from product, curiosity"),
        ("games=Pong,pong", "share the folder"),
        ("gamma=2", "Method product: gamma=2 is refused"),
    ],
)
def test_a_bad_override_is_refused(word, message):
    with pytest.raises(BadInput, match=message):
        trials("noisy-tv", word)


def test_other_games_keep_the_studys_conditions():
    runs = trials("noisy-tv", "games=Pong", "seeds=1", "methods=product")
    assert [(run.settings.game, run.settings.env.noisy_action) for run in runs] == [("Pong", False), ("Pong", True)]


def test_names_that_look_like_numbers_stay_as_typed(tmp_path):
    (tmp_path / "s.toml").write_text('games = ["Pong"]\n[methods]\n"0.10".preset = "a3c"\n"0.1".preset = "a3c"')
    for games in ("games=2_048", 'games=["2_048"]'):
        (trial,) = trials(tmp_path / "s.toml", "methods=0.10", games, "seeds=1")
        assert (trial.settings.label, trial.settings.game) == ("0.10", "2_048")


def test_small_and_shared_settings_keep_what_the_methods_differ_in(tmp_path):
    methods = 'a = { preset = "explore", train.entropy = 0.5, bonus.kind = "novelty" }\nb = { preset = "dreamer" }'
    (tmp_path / "s.toml").write_text(f'games = ["Pong"]\nseeds = 1\nsettings.bonus.scale = 7\n[methods]\n{methods}')
    a, b = (trial.settings for trial in trials(tmp_path / "s.toml", "small=true"))
    assert (a.train.entropy, a.bonus.scale, b.train.entropy, b.bonus.scale) == (0.5, 7, 3e-4, 0)


def test_a_users_names_stay_inside_the_studys_folder(tmp_path):
    text = '\ufeffgames = ["ALE/Pong-v5"]\r\nseeds = 1\r\n[methods."../../é b"]\r\npreset = "explore"\r\n'
    (tmp_path / "study.toml").write_bytes(text.encode())
    (trial,) = trials(tmp_path / "study.toml")
    assert (str(trial.path), trial.settings.label) == ("ALE-Pong-v5/é-b/seed-0", "../../é b")


def study_of(tmp_path, method):
    (tmp_path / "s.toml").write_text(f'games = ["Pong"]\nseeds = 1\n[methods.m]\npreset = "explore"\n{method}')
    return tmp_path / "s.toml"


def test_a_sweep_gives_a_method_for_each_point_of_its_grid(tmp_path):
    sweep = "bonus.lr = 0.5\nsweep.bonus.scale = [0.01, 0.1]\nsweep.model.two_hot = [true, false]"
    runs = trials(study_of(tmp_path, sweep + '\n[methods.other]\npreset = "a3c"'), "methods=m")
    assert [(s.bonus.scale, s.model.two_hot, s.bonus.lr) for _, s in runs] == [
        (scale, two_hot, 0.5) for scale in (0.01, 0.1) for two_hot in (True, False)
    ]
    assert runs[1].settings.label == "m (bonus.scale=0.01, model.two_hot=false)"
    assert str(runs[1].path) == "Pong/m-bonus.scale=0.01-model.two_hot=false/seed-0"


def test_a_grid_of_many_settings_has_a_folder_for_each_point(tmp_path):
    keys = "centre_bonus", "normalise_bonus", "normalise_advantage", "novelty_of_prior"
    sweep = "".join(f"sweep.explorer.{key} = [false]\n" for key in keys) + "sweep.gamma = [0.9, 0.99]"
    assert len({run.path for run in trials(study_of(tmp_path, sweep))}) == 2


def test_a_sweep_of_an_environments_argument_keeps_the_others(tmp_path):
    runs = trials(study_of(tmp_path, "env.kwargs.a = 1\nsweep.env.kwargs.b = [[1], [2, 3]]"))
    assert [run.settings.env.kwargs for run in runs] == [{"a": 1, "b": [1]}, {"a": 1, "b": [2, 3]}]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("sweep.gamma = 0.9", "lists a setting's values"),
        ("sweep.gamma = []", "lists a setting's values"),
        ("sweep = [1]", "lists a setting's values"),
        ("sweep.seed = [1, 2]", "cannot be swept"),
        ("sweep.gama = [0.9]", "Did you mean gamma"),
        ("sweep.gamma = [0.9, 2]", r"m \(gamma=2\): gamma=2 is refused"),
        ("sweep.gamma = [0.9, 0.9]", "share the folder"),
        ("gamma = 0.5\nsweep.gamma = [0.9]", "both sets and sweeps gamma"),
        ("sweep.batch = [1, 2]", "sweeps batch, so no game or override"),
        ("\n".join(f"sweep.bonus.x{i} = [1, 2]" for i in range(40)), "the limit is 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_sweep_is_refused(tmp_path, method, message):
    with pytest.raises(BadInput, match=message):
        trials(study_of(tmp_path, method), "batch=4")


def test_a_small_study_has_the_small_rainbow_and_leaves_noisy_nets_without_epsilon():
    _, runs = load_study("hard-exploration", {"small": True, "seeds": 1, "methods": "rainbow,rainbow-noisy"})
    (plain, noisy), small = (run.settings for run in runs[:2]), load("rainbow-small")
    assert (plain.model, plain.train, plain.epsilon) == (small.model, small.train, small.epsilon)
    assert (noisy.model.noisy, noisy.model.units, noisy.epsilon.decay_steps) == (True, small.model.units, 0)
