import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from replay.chunks import LOST, Chunk, compress
from replay.episodes import whole_episodes
from replay.record import row_type

ROW = row_type((0, 0, 0))
Episodes = st.lists(st.tuples(st.integers(2, 9), st.booleans()), min_size=1, max_size=6)  # rows, and a death or not


@given(st.lists(Episodes, min_size=1, max_size=3), st.integers(1, 5), st.sets(st.integers(0, 12), max_size=2))
def test_exactly_the_episodes_that_are_known_to_be_whole_are_joined(envs, size, lost):
    chunks, expected = [], []
    for env, episodes in enumerate(envs):
        ends = np.cumsum([length for length, _ in episodes])
        rows = np.zeros(ends[-1], ROW)
        rows["action"] = 1000 * env + np.arange(len(rows))
        held = [place // size not in lost and place < len(rows) // size * size for place in range(len(rows) + 1)]
        for end, (length, dies) in zip(ends, episodes, strict=True):
            rows["first"][end - length], rows["terminal"][end - 1] = True, dies
            if all(held[end - length : end + (not dies)]):  # only the next episode's first row shows a time limit
                expected.append(rows["action"][end - length : end].tolist())
        for number in range(len(rows) // size):
            chunks.append(Chunk(0, number, env, *compress(rows[number * size : (number + 1) * size, None])))
    arriving = [LOST if chunk.number in lost else chunk for chunk in sorted(chunks)]
    assert sorted(rows["action"].tolist() for rows in whole_episodes(arriving, ROW)) == sorted(expected)
