"""Published scores: the means of the authors' own runs, by game, agent and frames."""

SOURCES = (
    "scores/ in danijar/dreamerv2 and danijar/dreamerv3, the DreamerV2 paper's table, and baselines/ in google/dopamine"
)
M = 1_000_000

SCORES: dict[str, dict[str, dict[int, float]]] = {
    "MontezumaRevenge": {
        "DreamerV2": {4 * M: 27, 10 * M: 88, 200 * M: 81},
        "DreamerV2, gamma 0.99": {4 * M: 92, 10 * M: 285, 200 * M: 2494},
        "DreamerV3": {4 * M: 233, 10 * M: 1311, 200 * M: 1853},
        "Rainbow": {4 * M: 0, 10 * M: 0, 200 * M: 500},
    },
    "Gravitar": {
        "DreamerV2": {10 * M: 472, 200 * M: 3789},
        "DreamerV3": {10 * M: 831, 200 * M: 12547},
        "Rainbow": {10 * M: 202, 200 * M: 1272},
    },
    "Boxing": {"DreamerV2": {M: 37, 2 * M: 84}, "DreamerV3": {M: 64, 2 * M: 90}, "Rainbow": {M: -6, 2 * M: -31}},
    "Pong": {"DreamerV2": {4 * M: 7}, "DreamerV3": {4 * M: 9}, "Rainbow": {4 * M: -17, 8 * M: 11}},
    "Atlantis": {"DreamerV2": {2 * M: 27214}, "DreamerV3": {2 * M: 24216}, "Rainbow": {2 * M: 4541}},
}
RANDOM = {"MontezumaRevenge": 0, "Gravitar": 173, "Boxing": 0, "Pong": -21, "Atlantis": 12850, "Breakout": 1.7}


def published_at(game: str, frames: int) -> dict[str, float]:
    """Those within 2% of this many frames, and random play."""
    scores = {
        agent: score
        for agent, points in SCORES.get(game, {}).items()
        for count, score in points.items()
        if abs(count - frames) <= 0.02 * count
    }
    return scores | ({"Random play": RANDOM[game]} if game in RANDOM else {})
