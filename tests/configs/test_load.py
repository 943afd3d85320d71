import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs.errors import BadInput
from configs.load import PRESETS, adjust, dump, load, parse_overrides


def typed(preset, *words):
    return load(preset, parse_overrides(words))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_dumped_preset_loads_as_itself(preset, tmp_path):
    (tmp_path / "config.toml").write_text(dump(load(preset)))
    assert load(tmp_path / "config.toml") == load(preset)


def test_presets_hold_the_papers_values():
    paper, explore = load("explore-paper"), load("explore")
    assert (paper.batch, paper.gamma, paper.bonus.scale, paper.replay.prefill) == (50, 0.999, 0.1, 100)
    assert (explore.batch, explore.gamma, explore.bonus.scale, explore.bonus.kind) == (
        16,
        0.99,
        0.02,
        "capped_kl*obs_novelty",
    )
    assert (paper.explorer, paper.replay.recent, paper.replay.rewarded) == (load("dreamer").explorer, 0, 0)
    a3c = load("a3c-variance-paper")
    assert (a3c.workers, a3c.chunk, a3c.train.optimizer, a3c.train.lr) == (32, 20, "rmsprop", 7e-4)


@given(st.floats(1e-9, 1))
def test_a_fraction_arrives_intact(gamma):
    assert typed("dreamer", f"gamma={gamma!r}").gamma == gamma


@pytest.mark.parametrize("text", ["1e7", "10_000_000", "10000000", "10000000.0", " 1E7 "])
def test_frames_in_any_usual_spelling(text):
    assert typed("dreamer", f"frames={text}").frames == 10_000_000


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("gamma=-0.99", "gamma=-0.99 is refused: it must be greater than 0"),
        ("gamma=nan", "finite"),
        ("workers=0.5", "workers=0.5 is refused"),
        ("workers=-1", "0 or more, or auto"),
        ("workers=true", "must be a number"),
        ("frames=10M", "frames='10M' is refused"),
        ("bonus.scael=1", "Did you mean bonus.scale?"),
        ("noisy_action=true", "Did you mean env.noisy_action?"),
        ("bonus.kind=novelti", "Did you mean novelty?"),
        ("bonus.kind=(e3b+rnd)*icm", "A formula has only"),
        ("bonus.kind=zzz", "Choose from none, curiosity"),
        ("bonus=product", "no setting 'bonus'"),
        ("env.size=4", "8 or more"),
        ("replay.capacity=100", "Raise it to 1024"),
        ("bonus={kind='none',scale=1}", "no bonus to multiply"),
        ("algorithm=ppo", "no known algorithm"),
        ("game", "key=value"),
    ],
)
def test_a_bad_setting_is_refused_with_its_mend(word, message):
    with pytest.raises(BadInput) as error:
        typed("explore", word)
    assert message in str(error.value)


@pytest.mark.parametrize("text", ["1_2", "0.10", "1e3", "0x10", "+5", "true", "nan", "2027-01-04", "[1]", "1 # b", "é"])
def test_a_text_setting_stays_as_typed(text, tmp_path):
    settings = typed("explore", f"label={text}", f"game={text}", "bonus.kind=toys:Named", f"bonus.name={text}")
    (tmp_path / "config.toml").write_text(dump(settings))
    stored = load(tmp_path / "config.toml")
    assert stored.label == stored.game == stored.bonus.name == text
    assert typed("explore", f'label="{text}"').label == text


def test_a_new_kind_of_bonus_inherits_no_scale():
    assert typed("explore", "bonus.kind=novelty").bonus.scale == 0.06
    assert typed("explore", "bonus.kind=product * rnd").bonus.scale == 0.02
    assert typed("rainbow", "bonus.kind=e3b * rnd + cts").bonus.scale == 0.01
    assert typed("explore", "bonus.scale=3", "bonus.kind=novelty").bonus.scale == 3
    assert adjust(load("explore"), {"bonus.kind": "plan2explore"}).bonus.scale == 1e-4
    assert adjust(typed("explore", "bonus.scale=3"), {"bonus.kind": "capped_kl * obs_novelty"}).bonus.scale == 3
    own = typed("explore", "bonus.kind=mine:Own", "bonus.width=3")
    assert own.bonus.model_extra == {"width": 3}
    assert (own.explorer.centre_bonus, own.explorer.normalise_bonus) == (False, False)
    assert typed("explore", "explorer.normalise_bonus=true", "bonus.kind=novelty").explorer.normalise_bonus
    assert adjust(own, {"bonus.kind": "novelty"}).bonus.model_extra == {}


def test_a_file_as_people_save_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "é xperiment.toml"
    path.write_bytes('\ufeffpreset = "explore" # café\r\nframes = 1e6\r\n\r\n[bonus]\r\nscale = 2\r\n'.encode())
    assert load(path) == load(f"~/{path.name}") == typed("explore", "frames=1000000", "bonus.scale=2")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"game = Pong", "not valid TOML.*line 1"),
        ('preset = "explore"'.encode("utf-16"), "not UTF-8"),
        (b'preset = "exlpore"', "Did you mean explore?"),
        (b'preset = "explore"\nlabel = 0.10', "Put it in quotes"),
        (b"", "Begin the file with"),
    ],
)
def test_a_broken_file_names_its_fault(tmp_path, content, message):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        load(tmp_path / "run.toml")
