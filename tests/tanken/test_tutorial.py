import re
import shlex

import pytest
from helpers import TESTS, tanken, words


@pytest.mark.longest
def test_the_tutorials_files_and_commands_give_its_table_and_figure(tmp_path):
    page = (TESTS.parent / "docs/tutorial.md").read_text()
    for name, text in re.findall(r"(?s)Save this as `(.+?)`.*?```\w+\n(.*?)```", page):
        (tmp_path / name).write_text(text)
    tiny = [word for word in words(frames=60, eval__episodes=1)[1:] if not word.startswith("game")]
    commands = [shlex.split(line) for line in re.findall(r"(?m)^tanken (.*)", page)]
    assert [command[0] for command in commands] == ["train", "study", "report"]
    for command, more in zip(commands, [tiny, [*tiny, "seeds=1"], []], strict=True):
        result = tanken(*command, *more, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    table = (tmp_path / "results_files/scores.md").read_text()
    assert re.search(r"bits=2\).*bits=16\).*Curiosity x novelty", table)
    assert any("places" in path.name for path in (tmp_path / "results_files").glob("*.pdf"))
