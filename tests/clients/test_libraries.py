"""The libraries, each on its default settings."""

import asyncio
import json
import re

import pytest
from redis.asyncio import Redis

from harness import example, program

# For each library: connect, and define `send`.
JAVASCRIPT = {
    "node-redis": """
        import { createClient } from "redis";
        const password = process.env.NEXTID_PASSWORD;
        const client = await createClient({ url: "redis://127.0.0.1:6390", password }).connect();
        const send = (...args) => client.sendCommand(args);
    """,
    "ioredis": """
        import Redis from "ioredis";
        const client = new Redis(6390, "127.0.0.1", { password: process.env.NEXTID_PASSWORD });
        const send = (...args) => client.call(...args);
    """,
}

DRAW_WIDE = """
    await send("TAG", "CREATE", "message", "kind", "snowflake");
    const singles = await Promise.all(Array.from({ length: 5000 }, () => send("NEXTID", "message")));
    const batch = await send("NEXTIDS", "message", "5000");
    const refusal = await client.incr("message").catch((error) => error.message);
    console.log(JSON.stringify([[...singles, ...batch], refusal]));
    await client.quit();
"""


@pytest.mark.parametrize(
    "heading", ["redis-cli", "redis-py", "node-redis", "ioredis", "phpredis", "redigo"]
)
def test_example_prints_what_its_comments_say(node, tmp_path, heading):
    language, code = example(heading)
    expected = re.findall(r"(?:#|//) => (.*)", code)
    assert expected
    assert node.run(program(tmp_path, language, code, node)) == expected


def test_redis_py_with_asyncio(node, password):
    async def draw():
        async with Redis(host="127.0.0.1", port=int(node.port), password=password) as client:
            pipeline = client.pipeline().execute_command("NEXTIDS", "order", 2).incr("order")
            return await client.incr("order"), await pipeline.execute()

    assert asyncio.run(draw()) == (1, [[2, 3], 4])


@pytest.mark.parametrize("library", JAVASCRIPT)
def test_wide_ids_are_distinct_in_javascript(node, tmp_path, library):
    [output] = node.run(program(tmp_path, "js", JAVASCRIPT[library] + DRAW_WIDE, node))
    ids, refusal = json.loads(output)
    assert len(set(ids)) == len(ids) == 10_000
    assert all(isinstance(drawn, str) and int(drawn) > 2**53 for drawn in ids)
    assert refusal.startswith("UNSAFE ")


@pytest.mark.parametrize(
    ("calls", "prefix"),
    [
        ("$client->rawCommand('TAG', 'DROP', 'order'); $client->incr('order');", "NOTAG "),
        ("$client->rawCommand('NEXTID', 'order', 'WITHTOKEN');", "WRONGKIND "),
    ],
)
def test_phpredis_throws_on_a_refusal(node, tmp_path, calls, prefix):
    language, code = example("phpredis")
    code += "try {" + calls + "} catch (RedisException $e) { echo $e->getMessage(); }"
    assert node.run(program(tmp_path, language, code, node))[-1].startswith(prefix)
