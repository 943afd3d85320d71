"""The replay on a real Redis, fed by real workers on an environment that stamps its own rows."""

import os
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import takewhile

import numpy as np
import pytest
import redis
import toys
from helpers import check_counter_rows, eventually, flip_a_bit, tiny

from actors.envs.task import find_task
from actors.policies.rainbow import RainbowPolicy
from actors.worker import Assignment, Collector
from configs.errors import BadInput, RunFailed
from replay.archive import Archive
from replay.channel import Interrupted, Writer
from replay.chunks import LOST, compress
from replay.notes import Noting
from replay.priorities import PrioritySampler
from replay.replay import Replay
from replay.samplers import FavouringSampler, Sampler
from replay.server import Server
from replay.sizing import check_fit
from replay.store import connect
from tanken.algorithms import dreamers_sampler


@pytest.fixture
def make(server, tmp_path):
    """Makes a replay of Counters, and a function that plays one worker's next rollout."""

    def make(
        length=11, prioritised=False, relabel=None, name="run", favour=None, server=server, noting=None, **changes
    ):
        settings = tiny("rainbow", env__size=64, env__reward="raw", **{"replay__prefill": 0} | changes)
        task = find_task(settings)
        sampler = PrioritySampler(16, length, settings.replay.capacity) if prioritised else Sampler(16, length)
        sampler = FavouringSampler(16, length, *favour) if favour else sampler
        replay = Replay(settings, task.row, server, name, tmp_path / name, sampler, relabel, noting)
        workers = [Collector(Assignment(settings, task, RainbowPolicy, Writer()), worker_id) for worker_id in range(3)]

        def play(worker_id=0):
            return workers[worker_id].play(workers[worker_id].policy.export(0))

        return stack.enter_context(closing(replay)), play

    with ExitStack() as stack:
        yield make


@pytest.fixture
def start_redis(server, tmp_path):
    """Starts another Redis on loopback. Returns its port and a client."""

    def start(*options):
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            port, bus = first.getsockname()[1], second.getsockname()[1]
        (folder := tmp_path / str(port)).mkdir()
        command = f"{server.program} --bind 127.0.0.1 --port {port} --cluster-port {bus} --repl-diskless-sync-delay 0"
        process = stack.enter_context(subprocess.Popen([*command.split(), *options], cwd=folder))
        stack.callback(process.kill)

        def ping():
            with suppress(redis.ConnectionError):
                return client.ping()

        client = connect(f"redis://127.0.0.1:{port}")
        eventually(ping)
        return port, client

    with ExitStack() as stack:
        yield start


def feed(replay, play, rounds, workers=1):
    for number in range(rounds):
        assert replay.writer.put(play(number % workers)) is None
        assert len(replay.take_in([])) == 1


@pytest.mark.parametrize("prioritised", [False, True])
@pytest.mark.parametrize("length", [1, 7, 8, 9, 20])
def test_every_sampled_row_is_right_after_eviction(make, length, prioritised):
    replay, play = make(length, prioritised, replay__capacity=250)
    feed(replay, play, 9, workers=3)
    for number in range(40):
        feed(replay, lambda _, worker_id=number % 3: play(worker_id), 1)
        rows = replay.batch().rows
        assert rows.shape == (length, 16)
        check_counter_rows(rows)
    assert replay.stored_steps == 248
    assert replay.store.client.hlen(replay.store.chunks) == 31
    replay.batch()  # the one that was drawn before the last eviction
    assert toys.stamps(replay.batch().rows)["count"].min() > 10 * 8


def test_bytes_evict_too_and_memory_is_flat(make):
    replay, play = make(replay__max_gb=5e-6)
    feed(replay, play, 60)
    assert 4000 < replay.index.bytes <= 5000
    assert sum(map(len, replay.store.client.hvals(replay.store.chunks))) == replay.index.bytes
    assert not replay.store.client.exists(replay.store.inbox)


def test_all_whole_windows_are_equally_likely(make):
    replay, play = make()
    feed(replay, play, 3)
    starts = Counter(tuple(s) for _ in range(350) for s in toys.stamps(replay.batch().rows[0])[["identity", "count"]])
    assert len(starts) == 2 * (24 - 11 + 1)
    assert all(140 < count < 260 for count in starts.values())


def test_the_newest_tenth_gets_its_share(make):
    replay, play = make(4, favour=(0.5, 0))
    feed(replay, play, 20)
    counts = np.concatenate([toys.stamps(replay.batch().rows[-1])["count"] for _ in range(200)])
    assert (counts > 18 * 8).mean() == pytest.approx(0.5 + 0.5 * 0.1, abs=0.04)


def test_a_rare_reward_gets_its_share_over_a_resume_until_it_is_evicted(make):
    def share(replay):
        replay.batch()  # drawn before
        batches = [replay.batch().rows for _ in range(100)]
        for rows in batches:
            assert (np.diff(toys.stamps(rows)["count"].astype(int), axis=0) == 1).all()
        return np.mean([rows["reward"].any(0) for rows in batches])

    def play_rounds(count, rewarded=None):
        for number in range(count):
            rollout = play()
            rollout.payload["reward"] = 0
            rollout.payload["reward"][5, 1] = -1 * (number == rewarded)
            replay.writer.put(rollout)
            replay.take_in([])

    replay, play = make(6, favour=(0, 0.25), replay__capacity=800)
    play_rounds(50, rewarded=10)
    assert share(replay) == pytest.approx(0.25, abs=0.04)
    state = replay.state_dict()
    replay, _ = make(6, favour=(0, 0.25), replay__capacity=800)
    replay.load_state_dict(state)
    assert share(replay) == pytest.approx(0.25, abs=0.04)
    play_rounds(12)
    assert share(replay) == 0
    assert not len(replay.state_dict()["sampler"]["rewards"])


def test_a_rollout_sent_again_counts_once(make):
    replay, play = make()
    rollout = play()
    replay.writer.put(rollout)
    replay.writer.put(rollout)
    carried = rollout._replace(payload=compress(rollout.payload))
    assert len(replay.take_in([carried])) == 1
    replay.writer.put(rollout)
    assert not replay.store.unread()
    replay.store.client.flushall()  # Redis forgets what it has seen, and the learner does not
    replay.writer.put(rollout)
    assert replay.take_in([carried]) == []
    assert replay.stored_steps == 16


def test_no_window_joins_across_a_lost_rollout(make):
    replay, play = make()
    feed(replay, play, 2)
    play()
    feed(replay, play, 2)
    for _ in range(20):
        check_counter_rows(replay.batch().rows)


def test_learning_waits_for_a_whole_window_and_collection_does_not(make):
    replay, play = make(length=60, replay__steps_per_update=1)
    for _ in range(8):
        assert replay.has_room()
        assert not replay.ready()
        feed(replay, play, 1)
    assert replay.ready()


@pytest.mark.parametrize("ratio", [0.5, 4, 1000])
@pytest.mark.parametrize("learner_is_fast", [False, True])
def test_the_ratio_holds_whichever_side_is_faster(make, ratio, learner_is_fast):
    replay, play = make(length=4, replay__steps_per_update=ratio, replay__prefill=40)
    for _ in range(150):
        learn, collect = replay.ready(), replay.has_room()
        assert learn or collect
        if learn and (learner_is_fast or not collect):
            replay.batch()
        else:
            feed(replay, play, 1)
        limiter = replay.limiter
        assert limiter.updates * ratio <= max(0, limiter.steps - 40) < limiter.updates * ratio + ratio + 3 * 16
    assert limiter.updates


def test_a_killed_server_is_restarted_and_refilled(make, server):
    replay, play = make()
    feed(replay, play, 4)
    before = replay.store.client.hgetall(replay.store.chunks)
    server.process.kill()
    server.process.wait()
    carried = replay.writer.put(play())
    assert len(replay.take_in([carried])) == 1
    for _ in range(3):
        check_counter_rows(replay.batch().rows)
    after = replay.store.client.hgetall(replay.store.chunks)
    assert len(after) == 10
    assert before.items() <= after.items()


def test_a_stalled_server_is_waited_for(make, server):
    replay, play = make()
    feed(replay, play, 2)
    os.kill(server.process.pid, signal.SIGSTOP)
    threading.Timer(10.5, os.kill, [server.process.pid, signal.SIGCONT]).start()
    carried = replay.writer.put(play())  # times out, though Redis has it in its socket
    assert len(replay.take_in([carried])) == 1
    assert (replay.stored_steps, replay.take_in([])) == (48, [])


def test_a_failover_is_waited_for_and_followed(make, start_redis, tmp_path, caplog):
    """The old primary stays up as a replica, and the address leads to the new one only later, as DNS does."""
    sockets = [tmp_path / name for name in "ab"]
    (old_port, old), (new_port, new) = (start_redis("--unixsocket", f"../{path.name}") for path in sockets)
    (address := tmp_path / "primary").symlink_to(sockets[0])
    replay, play = make(server=Server(f"unix://{address}"))
    feed(replay, play, 3)
    new.replicaof("127.0.0.1", old_port)
    eventually(lambda: new.hlen(replay.store.chunks) == 6)
    new.replicaof("no", "one")
    old.replicaof("127.0.0.1", new_port)

    def move_the_address():
        eventually(lambda: "Waiting for Redis" in caplog.text)
        (link := tmp_path / "link").symlink_to(sockets[1])
        link.replace(address)

    threading.Thread(target=move_the_address).start()
    assert len(replay.take_in([replay.writer.put(play())])) == 1
    feed(replay, play, 1)
    assert new.hlen(replay.store.chunks) == 10
    check_counter_rows(replay.batch().rows)
    with pytest.raises(BadInput, match="It is a replica"):
        Server(f"unix://{sockets[0]}").free_bytes()


def test_a_stop_ends_the_wait_for_redis(make):
    replay, play = make()
    replay.store.client.config_set("min-replicas-to-write", 1)
    replay.interrupted = iter([False, False, True]).__next__
    with pytest.raises(Interrupted):
        replay.take_in([replay.writer.put(play())])


def test_a_server_like_a_serverless_cache_serves(make, start_redis):
    """It calls itself a cluster, has every slot, and lacks MEMORY. Scripts must name a key."""
    port, client = start_redis("--cluster-enabled", "yes", "--rename-command", "MEMORY", "")
    client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    client.config_set("slowlog-log-slower-than", 0)
    eventually(lambda: client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    client.config_set("slowlog-max-len", 10_000)
    replay, play = make(server=(server := Server(f"redis://127.0.0.1:{port}")))
    feed(replay, play, 3)
    check_counter_rows(replay.batch().rows)
    assert replay.store.estimate_bytes() == pytest.approx(replay.index.bytes)
    assert server.free_bytes("run") > 0
    scripts = [entry["command"] for entry in client.slowlog_get(10_000) if entry["command"].startswith(b"EVAL")]
    assert len(scripts) > 3
    assert all(b" tanken:{" in script for script in scripts)
    client.execute_command("ACL SETUSER default -info")
    assert server.free_bytes("run") == float("inf")


def test_a_sharded_cluster_is_refused_by_name(start_redis):
    (port, one), (_, other) = (start_redis("--cluster-enabled", "yes") for _ in range(2))
    one.execute_command("CLUSTER ADDSLOTSRANGE", 0, 8191)
    other.execute_command("CLUSTER ADDSLOTSRANGE", 8192, 16383)
    other.execute_command("CLUSTER MEET", "127.0.0.1", port, one.config_get("cluster-port")["cluster-port"])
    eventually(lambda: one.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    with pytest.raises(BadInput, match="sharded Redis Cluster"):
        Server(f"redis://127.0.0.1:{port}").free_bytes()


def test_a_full_server_ends_the_run_with_its_reason(make):
    replay, play = make()
    replay.store.client.config_set("maxmemory", 1)
    with pytest.raises(RunFailed, match="maxmemory"):
        replay.take_in([replay.writer.put(play())])


def test_runs_on_one_redis_keep_to_their_own_keys(make, server):
    client = connect(server.url)
    client.set("precious", 1)
    (one, play), (other, _) = make(name="one"), make(name="other")
    feed(one, play, 2)
    assert other.take_in([]) == []
    assert all(client.ttl(key) > 0 for key in client.keys("tanken:*"))
    one.close()
    assert client.keys() == [b"precious"]


def test_our_server_is_private(server):
    assert connect(server.url).config_get("port") == {"port": "0"}
    assert server.folder.stat().st_mode & 0o777 == 0o700
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(unix_socket_path=str(server.folder / "socket")).ping()


def test_a_wrong_password_is_refused_and_not_repeated(server):
    with pytest.raises(BadInput, match="password") as error:
        Server(server.url.replace(server.password, "hunter2")).free_bytes()
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"replay__capacity": 10**9}, "replay.capacity"),
        ({"replay__capacity": 10**6, "replay__max_gb": 2}, "Lower replay.max_gb"),
        ({"replay__max_gb": 1e-5}, "Raise it"),
    ],
)
def test_a_replay_that_cannot_fit_is_refused(changes, message):
    settings = tiny(**changes)
    with pytest.raises(BadInput, match=message):
        check_fit(settings, find_task(settings).row, free_bytes=1e9)


def test_a_state_restores_its_own_contents_whatever_came_later(make):
    replay, play = make(prioritised=True, replay__capacity=160)
    feed(replay, play, 14)
    replay.batch()
    replay.feed_back(lambda: np.full(16, 7.0))
    state, contents = replay.state_dict(), replay.store.client.hgetall(replay.store.chunks)
    tree = replay.sampler.tree.copy()
    feed(replay, play, 20)
    replay.state_dict()
    replay.forget_before(state)

    again, play = make(prioritised=True, replay__capacity=160)
    again.load_state_dict(state)
    assert again.store.client.hgetall(again.store.chunks) == contents
    assert (again.sampler.tree == tree).all()
    assert again.sampler.highest == 7
    feed(again, lambda _: play(1), 12)
    again.forget_before(again.state_dict())
    assert len(list(again.archive.folder.iterdir())) == 1
    check_counter_rows(again.batch().rows)


def test_any_flipped_bit_costs_its_own_chunk_and_no_other(make):
    replay, play = make()
    feed(replay, play, 2)
    replay.archive.seal()
    (path,), whole = replay.archive.folder.iterdir(), list(replay.archive.read(0, 4))
    owners = [number for number, chunk in enumerate(whole) for _ in range(20 + len(chunk.data))]
    for at, owner in enumerate(owners):
        flip_a_bit(path, at)
        assert list(Archive(path.parent).read(0, 4)) == [*whole[:owner], LOST, *whole[owner + 1 :]]
        flip_a_bit(path, at)


@pytest.mark.parametrize("prioritised", [False, True])
@pytest.mark.parametrize("resumed", [False, True])
def test_no_window_passes_through_damage(make, prioritised, resumed, caplog):
    replay, play = make(prioritised=prioritised, replay__capacity=400)
    for _ in range(3):
        feed(replay, play, 8)
        state = replay.state_dict()
    zeroed, missing, _ = sorted(replay.archive.folder.iterdir())
    content = zeroed.read_bytes()
    zeroed.write_bytes(content[:500] + bytes(400) + content[900:])
    missing.unlink()
    if resumed:
        replay, _ = make(prioritised=prioritised, replay__capacity=400)
        replay.load_state_dict(state)
    else:
        replay.store.client.flushall()
    for _ in range(30):
        check_counter_rows(replay.batch().rows)
    held = replay.store.client.hlen(replay.store.chunks)
    assert 24 < held == replay.stored_steps // 8 < 31
    assert f"Dropped {48 - held} of the replay's 48 chunks" in caplog.text
    feed(replay, play, 25)
    assert replay.stored_steps == 400
    assert replay.index.bytes == sum(map(len, replay.store.client.hvals(replay.store.chunks)))


def test_sampling_frequencies_match_priorities(make):
    replay, play = make(length=1, prioritised=True, replay__capacity=56)
    feed(replay, play, 5)
    sampler, rows = replay.sampler, np.array(replay.index.rows)
    priorities = 1.0 + rows % 5
    sampler.feed_back(np.r_[rows, rows[3] - 56], np.r_[priorities, 1e6], replay.index)  # the last was evicted
    drawn = np.concatenate([sampler.draw(replay.index, replay.rng) for _ in range(3000)])
    np.testing.assert_allclose(np.bincount(drawn - rows[0]) / len(drawn), priorities / priorities.sum(), rtol=0.2)
    weights = (priorities / priorities.sum()) ** -0.5
    np.testing.assert_allclose(sampler.weights(rows), weights / weights.max(), rtol=1e-6)


def with_hard_windows(replay, lead=0):
    changes = {"batch": 16, "train__length": replay.sampler.length, "replay__capacity": replay.settings.replay.capacity}
    replay.sampler = dreamers_sampler(tiny("explore-small", replay__lead=lead, **changes))
    return replay.sampler


def hard_ends(replay):
    return np.stack([replay.sampler.draw(replay.index, replay.rng) for _ in range(300)])[:, ::4]


def test_hard_windows_are_new_chunks_and_then_those_that_were_drawn_worst(make):
    replay, play = make(length=2, replay__capacity=160)
    sampler = with_hard_windows(replay)
    feed(replay, play, 14)
    rows = np.array(replay.index.rows)

    def share_of(sampler, chunks):
        ends = np.stack([sampler.draw(replay.index, replay.rng) for _ in range(300)])
        is_hard = sampler.weights(ends[0]) == 0
        assert is_hard.tolist() == [True, False, False, False] * 4
        assert len(set(ends[:, is_hard].ravel() % 8)) == 8
        return np.isin(ends[:, is_hard] // 8, chunks).mean()

    worst = rows[-30] // 8
    sampler.feed_back(rows, np.where(rows // 8 == worst, 57.0, 1.0), replay.index)
    assert share_of(sampler, [worst]) == pytest.approx(57 / (57 + 19), abs=0.05)
    feed(replay, play, 1)
    state = sampler.state_dict()
    (again := with_hard_windows(replay)).load_state_dict(state)
    assert share_of(again, replay.index.next - np.array([1, 2])) == pytest.approx(114 / (171 + 17), abs=0.05)


def test_an_untrained_models_errors_do_not_leave_all_hard_windows_to_new_chunks(make):
    replay, play = make(length=2, replay__capacity=160)
    sampler = with_hard_windows(replay)
    feed(replay, play, 14)
    rows = np.array(replay.index.rows)
    for priority in [1e5] + [1.0] * 300:
        sampler.feed_back(rows, np.full(len(rows), priority), replay.index)
    feed(replay, play, 1)
    assert (hard_ends(replay) // 8 >= replay.index.next - 2).mean() == pytest.approx(2 / 20, abs=0.04)


def test_with_a_lead_most_hard_windows_are_of_the_play_that_led_there(make):
    replay, play = make(length=2)
    sampler = with_hard_windows(replay, lead=80)
    feed(replay, play, 14)
    rows, worst = np.array(replay.index.rows), replay.index.next - 1
    sampler.feed_back(rows, np.where(rows // 8 == worst, 1e9, 1.0), replay.index)
    chunks = hard_ends(replay) // 8
    assert set(chunks.ravel().tolist()) == set(range(worst - 10, worst + 1, 2))  # 40 steps of one environment of two
    assert (chunks == worst).mean() == pytest.approx(0.4 + 0.6 * 4.5 / 40, abs=0.05)


def test_hard_windows_are_whole_though_most_chunks_are_evicted_or_too_early(make):
    replay, play = make(length=20, replay__capacity=4000)
    with_hard_windows(replay, lead=150)
    feed(replay, play, 3)
    replay.index.max_bytes = 2 * replay.index.bytes
    for _ in range(30):
        check_counter_rows(replay.batch().rows)
        replay.feed_back(lambda: np.zeros(16))
        feed(replay, play, 2)
    assert replay.index.oldest > 100


def test_relabelling_sees_each_row_once_and_is_stored(make):
    seen = []

    def relabel(rows, memory):
        stamps = toys.stamps(rows)
        assert (stamps["count"][0] == np.maximum(1, stamps["count"][1] - 1)).all()
        seen.extend(map(tuple, stamps[1:].ravel()))
        return stamps["count"][1:]

    replay, play = make(relabel=relabel)
    feed(replay, play, 9, workers=3)
    assert len(seen) == len(set(seen)) == replay.stored_steps
    for _ in range(4):  # from Redis, and then from the folder
        rows = replay.batch().rows
        assert (rows["reward"] == toys.stamps(rows)["count"]).all()
        replay.store.client.flushall()


def test_a_batchs_notes_are_its_own_rows_after_evictions_and_a_resume(make, monkeypatch):
    """Episodes have 11 steps, and each is paid its action + 1."""

    def count(rows, memory):
        return toys.stamps(rows[1:])["count"][..., None]

    monkeypatch.setattr("replay.notes.DENSE", 1)  # or no return would be noted
    options = {"noting": Noting(0.5, 1, count), "replay__capacity": 240}
    (replay, play), played = make(**options), {}
    for worker in [0, 1, 1, 0, 2] * 6:
        rollout = play(worker)
        replay.take_in([rollout._replace(payload=compress(rollout.payload))])
        for rows in rollout.payload.T:
            played.setdefault(int(toys.stamps(rows)["identity"][0]), []).extend(rows[["reward", "first"]].tolist())
    resumed, _ = make(**options)
    resumed.load_state_dict(replay.state_dict())
    for batch in (resumed.batch() for _ in range(5)):
        stamps = toys.stamps(batch.rows)
        assert (batch.notes[..., 1] == stamps["count"]).all()
        for stamp, earned in zip(stamps.ravel(), batch.notes[..., 0].ravel(), strict=True):
            later = takewhile(lambda row: not row[1], played[int(stamp["identity"])][int(stamp["count"]) :])
            assert earned == pytest.approx(sum(0.5**k * reward for k, (reward, _) in enumerate(later)))


def test_with_a_lead_rewarded_windows_are_moved_back_in_their_own_environment(make):
    def last_row_alone(rows, memory):
        return toys.stamps(rows[1:])["count"] == 80

    replay, play = make(length=4, favour=(0, 1.0, 30), relabel=last_row_alone)
    feed(replay, play, 20, workers=2)
    ends = np.concatenate([toys.stamps(replay.batch().rows[-1])["count"] for _ in range(40)])
    assert set(ends.tolist()) == set(range(51, 81))
    assert 0.15 < (ends == 80).mean() < 0.3


def test_where_every_step_is_paid_the_rewarded_windows_are_those_that_hold_a_death(make):
    replay, play = make(length=2, favour=(0, 1.0))
    feed(replay, play, 10)
    assert replay.batch().rows["terminal"][-1].all()
