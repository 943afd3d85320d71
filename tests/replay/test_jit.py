"""Compiled loops."""

from replay.jit import jit


def test_a_loop_compiles_where_numba_has_no_place_for_its_cache():
    without_a_file = eval("lambda x: x + 1")
    compiled = jit(without_a_file)
    assert compiled(1) == 2
    assert compiled.signatures
