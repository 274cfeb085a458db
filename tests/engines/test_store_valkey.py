"""The Valkey tier against real servers, standalone and in a cluster."""

import os
import subprocess
import warnings
from urllib.parse import quote

import numpy as np
import pytest

from servemem import AccessError, InputError, Store
from servemem.store import Tier
from support.blocks import bf16, fill, held, key, noise, pages_of, random_layers
from support.valkey import Valkey, cluster, name_of, wait_until

# Long enough that no deadline passes because the machine is busy.
PATIENT = {"timeout": 60}
NAMES = list(range(60))


@pytest.fixture
def server(valkey_bin, tmp_path):
    with Valkey(valkey_bin, tmp_path / "valkey", password="sesame") as started:
        yield started


@pytest.fixture
def store(server):
    with Store(remote=server.address, **PATIENT) as opened:
        fill(opened, NAMES)
        yield opened


@pytest.mark.parametrize("compress", [False, True])
def test_blocks_of_any_size_reach_another_store(server, compress):
    blocks = [bf16(size, size + 1)[:size] for size in (0, 1, 8000, 8192, 70_001, 20 << 20)] + [b"\r\n$-1\r\n"]
    with Store(remote=server.address, compress=compress, **PATIENT) as first:
        fill(first, range(len(blocks)), blocks.__getitem__)
    assert (server.call("STRLEN", name_of(key(5))) < 15 << 20) == compress
    with Store(remote=server.address.replace("127.0.0.1", "localhost"), **PATIENT) as second:
        assert [second.get(key(number)) for number in range(len(blocks) + 1)] == [*blocks, None]


def test_a_batch_loads_each_block_from_its_nearest_tier_and_keeps_it(server, tmp_path):
    source = random_layers(pages=1500, page_bytes=700)
    target, keys = np.zeros_like(source), [key(number) for number in range(1500)]
    with Store(remote=server.address, **PATIENT) as first:
        assert all(first.save(keys[1:], pages_of(source), range(1, 1500)).results())
    with Store(tmp_path / "kv", remote=server.address, **PATIENT) as second:
        second.get(keys[1])
        assert second.flush()
        expected = bytes([Tier.MISS, Tier.DISK] + [Tier.REMOTE] * 1498)
        assert second.lookup(keys) == second.load(keys, pages_of(target), range(1500)).results() == expected
        assert np.array_equal(target[:, 1:], source[:, 1:])
        assert second.flush()
        assert set(second.lookup(keys[1:])) == {Tier.DISK}
        assert all(second.save(keys[1:], pages_of(source), range(1, 1500)).results()) and second.flush()
        assert second.counters()["remote_written_bytes"] == 0


def test_damaged_values_are_misses_and_are_deleted(server, store):
    sound = server.call("GET", name_of(key(0)))
    server.call("SETRANGE", name_of(key(1)), 5000, "flip")
    server.call("SETRANGE", name_of(key(2)), 20, "flip")
    server.call("SET", name_of(key(3)), sound)
    server.call("SET", name_of(key(4)), "")
    server.call("APPEND", name_of(key(5)), "more")
    server.call("DEL", name_of(key(6)))
    server.call("LPUSH", name_of(key(6)), "a list")
    layers = np.zeros((1, 10, 10_000), np.uint8)
    tiers = store.load([key(name) for name in range(10)], pages_of(layers), range(10)).results()
    assert [name for name in range(10) if tiers[name]] == [0, 7, 8, 9]
    assert layers[0, 7].tobytes() == noise(7)
    assert (server.call("DBSIZE"), store.counters()["damaged"]) == (len(NAMES) - 6, 6)


def test_users_passwords_and_databases(server):
    password, place = "p@ss:w/rd %41é", f"127.0.0.1:{server.port}"
    server.call(
        "ACL", "SETUSER", "kv", "on", f">{password}", "~servemem:*", "+get", "+set", "+exists", "+del", "+select"
    )
    with Store(remote=f"redis://kv:{quote(password, safe='')}@{place}/3", **PATIENT) as store:
        fill(store, [0])
        assert held(store, [0]) == [0]
    assert b"db3:keys=1" in server.call("INFO", "keyspace")
    server.call("ACL", "SETUSER", "idle", "on", ">hunter2")
    for login, error, words in [
        (place, AccessError, "needs a password"),
        (f"{place}/1", AccessError, "needs a password"),
        (f":hunter2@{place}", AccessError, "refuses the user or the password"),
        (f"idle:hunter2@{place}", AccessError, "NOPERM"),
        (f"sesame@{place}/99", InputError, "no database 99"),
    ]:
        with pytest.raises(error, match=words) as caught:
            Store(remote=f"valkey://{login}", **PATIENT)
        assert "hunter2" not in str(caught.value)


def test_a_stalled_server_gives_misses_and_then_hits_again(server, store, tmp_path):
    """LMCache/LMCache#1491."""
    layers = np.zeros((1, 60, 10_000), np.uint8)
    with Store(tmp_path / "kv", remote=server.address, timeout=0.2) as hasty:
        with server.stalled():
            assert not any(hasty.load([key(name) for name in NAMES], pages_of(layers), NAMES).results())
            assert not any(hasty.lookup([key(name) for name in NAMES]))
            assert held(hasty, NAMES) == []
            hasty.put(key("large"), bytes(32 << 20))
            with pytest.warns(RuntimeWarning, match="did not answer in time"):
                assert not hasty.flush()
            assert hasty.get(key("large")) == bytes(32 << 20)
            with pytest.warns(RuntimeWarning, match="misses until it answers"):
                Store(remote=server.address, timeout=0.1).close()
        wait_until(lambda: held(hasty, NAMES) == NAMES)


def test_a_server_that_stops_gives_misses_and_one_that_restarts_is_used_at_once(server, store):
    """LMCache/LMCache#1491."""
    server.call("CLIENT", "KILL", "TYPE", "normal")
    assert held(store, NAMES) == NAMES
    server.kill()
    assert held(store, NAMES) == []
    assert "Connection refused" in store.counters()["last_error"]
    server.start()
    fill(store, NAMES)
    assert held(store, NAMES) == NAMES


def test_a_full_server_says_so_and_still_serves(server, store):
    server.call("CONFIG", "SET", "maxmemory", 1)
    store.put(key("more"), b"bytes")
    with pytest.warns(RuntimeWarning, match="OOM"):
        assert not store.flush()
    assert held(store, NAMES) == NAMES


@pytest.fixture(scope="module")
def nodes(valkey_bin, tmp_path_factory):
    with cluster(valkey_bin, tmp_path_factory.mktemp("cluster"), password="sesame") as started:
        yield started


def redirections(nodes):
    return sum(b"MOVED" in node.call("INFO", "errorstats") for node in nodes)


@pytest.mark.parametrize("endpoints", ["ip", "unknown-endpoint"])
def test_a_cluster_is_used_through_any_node_with_no_redirection(nodes, endpoints):
    for node in nodes:
        node.call("FLUSHALL")
        node.call("CONFIG", "RESETSTAT")
        node.call("CONFIG", "SET", "cluster-preferred-endpoint-type", endpoints)
    with Store(remote=nodes[0].address, **PATIENT) as first, Store(remote=nodes[2].address, **PATIENT) as second:
        fill(first, range(600))
        assert held(second, range(610)) == list(range(600))
    assert min(node.call("DBSIZE") for node in nodes) > 150
    assert redirections(nodes) == 0


def test_a_user_who_may_not_list_the_slots_follows_redirections(nodes):
    for node in nodes:
        node.call("ACL", "SETUSER", "kv", "on", ">word", "~*", "+@read", "+@write")
    with Store(remote=f"valkey://kv:word@127.0.0.1:{nodes[0].port}", **PATIENT) as store:
        fill(store, NAMES)
        assert held(store, NAMES) == NAMES
    assert redirections(nodes) > 0


def test_a_block_is_found_while_its_slot_moves_and_after(nodes):
    with Store(remote=nodes[0].address, **PATIENT) as store:
        fill(store, ["moving"])
        name = name_of(key("moving"))
        slot = nodes[0].call("CLUSTER", "KEYSLOT", name)
        (old,) = [node for node in nodes if node.call("CLUSTER", "COUNTKEYSINSLOT", slot)]
        new = next(node for node in nodes if node is not old)
        new.call("CLUSTER", "SETSLOT", slot, "IMPORTING", old.id)
        old.call("CLUSTER", "SETSLOT", slot, "MIGRATING", new.id)
        names = old.call("CLUSTER", "GETKEYSINSLOT", slot, 100)
        old.call("MIGRATE", "127.0.0.1", new.port, "", 0, 60_000, "AUTH", "sesame", "KEYS", *names)
        assert held(store, ["moving"]) == ["moving"]
        fill(store, ["moving"], bf16)
        assert b"errorstat_ASK" in old.call("INFO", "errorstats")
        for node in (new, old):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", new.id)
        assert held(store, ["moving"], bf16) == ["moving"]
        assert store.counters()["remote_errors"] == 0


@pytest.mark.parametrize("fault", ["killed", "stalled"])
def test_a_replica_takes_over_from_the_node_in_the_address(valkey_bin, tmp_path, fault):
    with cluster(valkey_bin, tmp_path, replica=True) as nodes, Store(remote=nodes[0].address, timeout=2) as store:
        fill(store, NAMES)
        wait_until(lambda: nodes[3].call("DBSIZE") == nodes[0].call("DBSIZE"))
        with nodes[0].stalled():
            if fault == "killed":
                nodes[0].kill()
            wait_until(lambda: held(store, NAMES) == NAMES)
        assert store.counters()["remote_errors"] > 0


def test_a_cluster_that_was_down_at_the_start_is_learnt_later(nodes):
    with nodes[0].stalled(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        store = Store(remote=nodes[0].address, timeout=0.3)
    with store, Store(remote=nodes[1].address, **PATIENT) as other:
        wait_until(lambda: all(b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in nodes))
        fill(other, NAMES)
        wait_until(lambda: held(store, NAMES) == NAMES)


@pytest.mark.parametrize("program", ["test_store_threads", "test_store_faults"])
def test_the_unit_tests_pass_with_a_cluster_behind_them(build, nodes, program):
    """scripts/sanitize.sh runs this under each sanitizer."""
    wait_until(lambda: all(b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in nodes))
    address = nodes[0].address.replace("127.0.0.1", "localhost")
    subprocess.run([build / program], env=os.environ | {"SERVEMEM_TEST_REMOTE": address}, check=True)
