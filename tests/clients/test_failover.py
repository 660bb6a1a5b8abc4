"""Sentinel clients move to the other node when theirs stops."""

from signal import SIGKILL, SIGTERM
from subprocess import PIPE

import pytest

from harness import example, program, spawn

DRAWS = 100
SECOND_STRIPE = 2**20  # its first ID


def draw(client):
    client.stdin.write("\n" * DRAWS)
    client.stdin.flush()
    return [int(client.stdout.readline()) for _ in range(DRAWS)]


@pytest.mark.parametrize("signal", [SIGTERM, SIGKILL], ids=lambda signal: signal.name)
@pytest.mark.parametrize("library", ["redis-py", "node-redis", "ioredis"])
def test_failover(start, tmp_path, library, signal):
    # Ports are known only after a start, so only the node that starts later can name its peer.
    _, config = example("Failover with Sentinel")
    spare = start('store.stripe = "1/2"')
    first = start(config.replace("6391", spare.port))
    command = program(tmp_path, *example(f"Sentinel with {library}"), first, spare)

    with spawn(command, env=first.env, stdin=PIPE, stdout=PIPE) as client:
        assert draw(client) == list(range(1, 1 + DRAWS))
        first.process.send_signal(signal)
        first.process.wait()
        assert draw(client) == list(range(SECOND_STRIPE, SECOND_STRIPE + DRAWS))
        client.stdin.close()
        assert client.wait() == 0
