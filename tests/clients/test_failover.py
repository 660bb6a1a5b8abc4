"""The manual's Sentinel examples keep getting IDs when their node fails."""

import time
from contextlib import ExitStack
from signal import SIGKILL, SIGSTOP, SIGTERM
from subprocess import PIPE

import pytest

from harness import TIMEOUT, example, free_port, program, spawn, with_ports

PAGE = "client-failover.md"
NODES = 3
DRAWS = 100
STRIPE_WIDTH = 2**20

each_library = pytest.mark.parametrize("library", ["redis-py", "node-redis", "ioredis"])


def each_signal(*signals):
    return pytest.mark.parametrize("signal", signals, ids=lambda signal: signal.name)


@pytest.fixture
def start_nodes(start):
    """Starts nodes in order, from the first one's settings under a heading of the page.

    Each has a stripe, by which an ID shows where it came from.
    """
    with ExitStack() as held:
        ports = [held.enter_context(free_port()) for _ in range(NODES)]

        def start_node(config, index):
            config = with_ports(config, ports[index:] + ports[:index])
            return start(f"{config}[store]\nstripe = '{index}/{NODES}'", ports[index])

        def start_all(heading):
            _, config = example(heading, PAGE)
            return [start_node(config, index) for index in range(NODES)]

        yield start_all


def run_example(library, folder, nodes):
    command = program(folder, *example(f"Sentinel with {library}", PAGE), *nodes)
    return spawn(command, env=nodes[0].env, stdin=PIPE, stdout=PIPE)


def draw(client):
    client.stdin.write("\n" * DRAWS)
    client.stdin.flush()
    return [int(client.stdout.readline()) for _ in range(DRAWS)]


def issuers(ids):
    """The indexes of the nodes that the IDs came from."""
    return {drawn // STRIPE_WIDTH % NODES for drawn in ids}


def wait_until_named(master, nodes):
    deadline = time.monotonic() + TIMEOUT
    for node in nodes:
        while node.cli("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "nextid")[-1] != master.port:
            assert time.monotonic() < deadline, f"{node.port} doesn't name {master.port}"
            time.sleep(0.05)


@each_signal(SIGTERM, SIGKILL)
@each_library
def test_failover_when_each_node_names_itself(start_nodes, tmp_path, library, signal):
    nodes = start_nodes("Sentinel mode")

    with run_example(library, tmp_path, nodes) as client:
        assert draw(client) == list(range(1, 1 + DRAWS))
        nodes[0].process.send_signal(signal)
        nodes[0].process.wait()
        assert draw(client) == list(range(STRIPE_WIDTH, STRIPE_WIDTH + DRAWS))
        client.stdin.close()
        assert client.wait() == 0


@each_signal(SIGTERM, SIGKILL, SIGSTOP)
@each_library
def test_failover_when_the_nodes_agree(start_nodes, tmp_path, library, signal):
    nodes = oldest, second, third = start_nodes("Agreeing on one master")
    wait_until_named(oldest, nodes)

    with run_example(library, tmp_path, nodes) as client:
        ids = draw(client)
        assert issuers(ids) == {0}

        # Draw all through the failover: a draining node still serves, and a dead one is still named.
        oldest.process.send_signal(signal)
        while issuers(ids) == {0}:
            ids += draw(client)
            time.sleep(0.05)
        wait_until_named(second, [second, third])
        later = draw(client)
        assert issuers(later) == {1}

        ids += later
        assert len(set(ids)) == len(ids)
        client.stdin.close()
        assert client.wait() == 0
