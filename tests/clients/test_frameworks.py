"""Code that was written for Redis, run by several workers against two nodes on one PostgreSQL."""

import json
from contextlib import ExitStack
from itertools import chain
from types import SimpleNamespace

import pytest

from frameworks import DJANGO, IOREDIS_CLUSTER, LARAVEL, PHPREDIS, RAILS, REDIS_PY_CLUSTER, WORKERS
from harness import free_port

KEY = "order:42"
DRAWS = 100
SEED = 1599647941

each_kind = pytest.mark.parametrize("kind", ["loose", "strict", "member"])
each_strict_kind = pytest.mark.parametrize("kind", ["strict", "member"])


@pytest.fixture
def password():
    return None


@pytest.fixture
def start_nodes(start, store):
    """Starts two nodes that share a new store."""
    return lambda config="": [start(config, store=store) for _ in range(2)]


@pytest.fixture
def start_cluster(start, store):
    """The same, but clients are given the nodes' cluster ports."""
    with ExitStack() as held:

        def start_node(config):
            port = held.enter_context(free_port())
            node = start(config, store=store, listen=[f"cluster:127.0.0.1:{port}"])
            return SimpleNamespace(port=port, env=node.env)

        yield lambda config: [start_node(config) for _ in range(2)]


def define(kind, name, **settings):
    """The config in which `name` is a loose or a strict tag, or a member of a family."""
    if kind == "member":
        name, settings = name.rstrip("0123456789"), settings | {"kind": "family"}
    else:
        # A small step makes the nodes reserve again during a race.
        settings |= {"order": kind, "step": 50}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
    return f'[tags."{name}"]\n' + "".join(lines)


def check(kind, draws, after=0, each=DRAWS):
    """Each worker's IDs rise from above `after`. None repeats, and only a loose tag has gaps."""
    for ids in draws:
        assert [type(drawn) for drawn in ids] == [int] * each, ids
        assert ids == sorted(ids)
    ids = sorted(chain(*draws))
    assert len(set(ids)) == len(ids) == WORKERS * each
    assert ids[0] > after
    if kind != "loose":
        assert ids == list(range(after + 1, after + 1 + len(ids)))


def check_seeded(kind, results, after):
    """Each worker tried to seed the counter, and then drew. One of them must have seeded it."""
    seeded, draws = zip(*results, strict=True)
    assert sorted(seeded) == [False] * (WORKERS - 1) + [True]
    check(kind, draws, after)


def check_refused(message, remedy):
    assert isinstance(message, str), message
    assert message.startswith("UNSAFE ") and remedy in message, message


# Django

DJANGO_DRAWS = f'repeat({DRAWS}, lambda: cache.incr("{KEY}"))'


@each_kind
def test_django_adds_and_increments(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, DJANGO.prefix + KEY))
    body = f'return cache.add("{KEY}", {SEED}, None), {DJANGO_DRAWS}'
    check_seeded(kind, DJANGO.race(tmp_path, nodes, body), SEED)


def test_django_creates_a_tag_by_adding_it(start_nodes, tmp_path):
    body = f'return cache.add("{KEY}", 0, None), {DJANGO_DRAWS}'
    check_seeded("loose", DJANGO.race(tmp_path, start_nodes(), body), 0)


def test_django_with_timeouts(start_nodes, tmp_path):
    first, second = start_nodes(define("strict", DJANGO.prefix + KEY, ignore_expire=True))
    body = f"""
        missing = refusal(lambda: cache.incr("{KEY}"))
        return "not found" in missing, cache.add("{KEY}", 7), cache.incr("{KEY}", 3)
    """
    assert DJANGO.run(tmp_path, first, body) == [True, True, 10]
    body = f"""
        cache.touch("{KEY}", 60)
        cache.persist("{KEY}")
        return cache.get("{KEY}"), cache.add("{KEY}", 7), cache.incr("{KEY}")
    """
    assert DJANGO.run(tmp_path, second, body) == [10, False, 11]


@pytest.mark.parametrize("wide_incr", [False, True], ids=["plain", "wide_incr"])
@pytest.mark.parametrize("kind", ["loose", "strict"])
def test_django_raises_on_a_wide_tag(start_nodes, tmp_path, kind, wide_incr):
    """Lua would round the ID. When the script is refused, django-redis tries GET and SET."""
    nodes = start_nodes(define(kind, DJANGO.prefix + KEY, start=2**60, wide_incr=wide_incr))
    body = f'return repeat(20, lambda: refusal(lambda: cache.incr("{KEY}")))'
    for message in chain(*DJANGO.race(tmp_path, nodes, body)):
        check_refused(message, "")


def test_django_raises_on_a_tag_that_it_made_wide(start_nodes, tmp_path):
    body = f"""
        cache.add("{KEY}", 2**60, None)
        return repeat(20, lambda: refusal(lambda: cache.incr("{KEY}")))
    """
    for message in chain(*DJANGO.race(tmp_path, start_nodes(), body)):
        check_refused(message, "")


# Laravel

LARAVEL_DRAWS = f"repeat({DRAWS}, fn () => $client->increment('{KEY}'))"


@each_kind
def test_laravel_adds_with_a_ttl_and_increments(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, LARAVEL.prefix + KEY, ignore_expire=True))
    body = f"return [$client->add('{KEY}', 1000, 3600), {LARAVEL_DRAWS}];"
    check_seeded(kind, LARAVEL.race(tmp_path, nodes, body), 1000)


@each_kind
def test_laravel_adds_without_a_ttl_and_increments(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, LARAVEL.prefix + KEY))
    # This add is a GET and then a SET, which race on Redis too. So one worker goes first.
    add = f"$client->add('{KEY}', {SEED})"
    assert LARAVEL.run(tmp_path, nodes[0], f"return {add};") is True
    results = LARAVEL.race(tmp_path, nodes, f"return [{add}, {LARAVEL_DRAWS}];")
    added, draws = zip(*results, strict=True)
    assert added == (False,) * WORKERS
    check(kind, draws, SEED)


@each_kind
def test_laravel_puts_and_increments(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, LARAVEL.prefix + KEY, ignore_expire=True))
    body = f"""return [
        $client->put('{KEY}', 500),
        $client->put('{KEY}', {SEED}, 3600),
        $client->get('{KEY}'),
    ];"""
    assert LARAVEL.run(tmp_path, nodes[0], body) == [True, True, str(SEED)]
    check(kind, LARAVEL.race(tmp_path, nodes, f"return {LARAVEL_DRAWS};"), SEED)
    body = f"return refusal(fn () => $client->put('{KEY}', 500, 3600));"
    check_refused(LARAVEL.run(tmp_path, nodes[1], body), "")


def test_laravel_throws_on_a_ttl_without_ignore_expire(start_nodes, tmp_path):
    node, _ = start_nodes(define("loose", LARAVEL.prefix + KEY))
    body = f"""return [
        refusal(fn () => $client->add('{KEY}', 1000, 3600)),
        refusal(fn () => $client->put('{KEY}', 1000, 3600)),
    ];"""
    add, put = LARAVEL.run(tmp_path, node, body)
    check_refused(add, "ignore_expire")
    check_refused(put, "ignore_expire")


# Rails


@each_kind
def test_rails_writes_unless_it_exists_and_increments(start_nodes, tmp_path, kind):
    body = f"""
        written = cache.write("{KEY}", {SEED}, raw: true, unless_exist: true)
        [written, repeat({DRAWS}) {{ cache.increment("{KEY}") }}]
    """
    check_seeded(kind, RAILS.race(tmp_path, start_nodes(define(kind, KEY)), body), SEED)


@each_kind
def test_rails_increments_with_an_expiry(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, KEY, ignore_expire=True))
    body = f'repeat({DRAWS}) {{ cache.increment("{KEY}", 1, expires_in: 1.day) }}'
    check(kind, RAILS.race(tmp_path, nodes, body))


def test_rails_reports_an_expiry_without_ignore_expire(start_nodes, tmp_path):
    node, _ = start_nodes(define("loose", KEY))
    body = f'refusal {{ cache.increment("{KEY}", 1, expires_in: 1.day) }}'
    check_refused(RAILS.run(tmp_path, node, body), "ignore_expire")


# phpredis

PHP_DRAWS = f"repeat({DRAWS}, fn () => $client->incr('{KEY}'))"

INCR_AND_EXPIRE = """
    $script = "
        local id = redis.call('INCR', KEYS[1])
        redis.call('EXPIRE', KEYS[1], ARGV[1])
        return id
    ";
"""

COMPARE_AND_SET = f"""
    $draw = function () use ($client) {{
        do {{
            $client->watch('{KEY}');
            $id = $client->get('{KEY}') + 1;
        }} while (!$client->multi()->set('{KEY}', $id)->exec());
        return $id;
    }};
"""


@each_kind
def test_setnx_seeds_a_tag_of_the_config_file(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, KEY))
    look = f"return [$client->exists('{KEY}'), $client->get('{KEY}'), $client->mget(['{KEY}'])];"
    assert PHPREDIS.race(tmp_path, nodes, look) == [[0, False, [False]]] * WORKERS
    body = f"return [$client->setnx('{KEY}', {SEED}), {PHP_DRAWS}];"
    check_seeded(kind, PHPREDIS.race(tmp_path, nodes, body), SEED)


@each_kind
def test_a_tag_that_another_node_has_used_is_not_seeded(start_nodes, tmp_path, kind):
    first, second = start_nodes(define(kind, KEY))
    exists = f"$client->exists('{KEY}')"
    assert PHPREDIS.run(tmp_path, second, f"return {exists};") == 0
    [drawn] = first.cli("INCR", KEY)
    assert int(drawn) > 0
    body = f"return [{exists}, $client->setnx('{KEY}', {SEED})];"
    assert PHPREDIS.run(tmp_path, second, body) == [1, False]


@each_kind
def test_script_of_incr_and_expire(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, KEY, ignore_expire=True))
    body = f"""{INCR_AND_EXPIRE}
        $sha = $client->script('load', $script);
        return array_merge(
            repeat({DRAWS // 2}, fn () => $client->eval($script, ['{KEY}', 86400], 1)),
            repeat({DRAWS // 2}, fn () => $client->evalSha($sha, ['{KEY}', 86400], 1)),
        );
    """
    check(kind, PHPREDIS.race(tmp_path, nodes, body))


def test_phpredis_throws_where_it_could_return_false(start_nodes, tmp_path):
    node, _ = start_nodes(define("loose", KEY))
    body = f"""{INCR_AND_EXPIRE}
        return [
            refusal(fn () => $client->eval($script, ['{KEY}', 86400], 1)),
            refusal(fn () => $client->eval('return nil + 1')),
            refusal(fn () => $client->eval('return (')),
            refusal(fn () => $client->rPush('orders', 'new')),
        ];
    """
    expire, runtime, syntax, push = PHPREDIS.run(tmp_path, node, body)
    check_refused(expire, "ignore_expire")
    prefixes = [str(message).split()[0] for message in [runtime, syntax, push]]
    assert prefixes == ["SCRIPT", "SCRIPT", "UNSUPPORTED"]


@each_kind
def test_hincrby(start_nodes, tmp_path, kind):
    body = f"""return [
        $client->hSetNx('shops', '42', {SEED}),
        repeat({DRAWS}, fn () => $client->hIncrBy('shops', '42', 1)),
    ];"""
    nodes = start_nodes(define(kind, "shops#42"))
    check_seeded(kind, PHPREDIS.race(tmp_path, nodes, body), SEED)


@each_strict_kind
def test_watch_lets_one_worker_commit_each_number(start_nodes, tmp_path, kind):
    nodes = start_nodes(define(kind, KEY))
    assert nodes[0].cli("SET", KEY, "10") == ["OK"]
    body = f"{COMPARE_AND_SET} return repeat({DRAWS}, $draw);"
    check(kind, PHPREDIS.race(tmp_path, nodes, body), 10)


def test_watch_throws_on_a_loose_tag(start_nodes, tmp_path):
    nodes = start_nodes(define("loose", KEY))
    assert nodes[0].cli("SET", KEY, "10") == ["OK"]
    for message in PHPREDIS.race(tmp_path, nodes, f"{COMPARE_AND_SET} return refusal($draw);"):
        check_refused(message, "order strict")


@each_kind
def test_get_in_a_transaction_gives_its_own_id(start_nodes, tmp_path, kind):
    body = (
        f"return repeat({DRAWS}, fn () => $client->multi()->incr('{KEY}')->get('{KEY}')->exec());"
    )
    results = PHPREDIS.race(tmp_path, start_nodes(define(kind, KEY)), body)
    assert [pair for pair in chain(*results) if pair[1] != str(pair[0])] == []
    check(kind, [[drawn for drawn, _ in pairs] for pairs in results])


# Cluster modes

IN_A_CLUSTER = {
    "redis-py": (
        REDIS_PY_CLUSTER,
        f"""
        seeded = client.setnx("{KEY}", {SEED})
        pipeline = client.pipeline()
        repeat({DRAWS // 2}, lambda: pipeline.incr("{KEY}"))
        return seeded, pipeline.execute() + repeat({DRAWS // 2}, lambda: client.incr("{KEY}"))
        """,
    ),
    "ioredis": (
        IOREDIS_CLUSTER,
        f"""
        const seeded = await client.setnx("{KEY}", {SEED});
        return [seeded === 1, await repeat({DRAWS}, () => client.incr("{KEY}"))];
        """,
    ),
}


@pytest.mark.parametrize(
    ("kind", "password"), [("loose", None), ("strict", "s3cret"), ("member", None)]
)
@pytest.mark.parametrize("library", IN_A_CLUSTER)
def test_cluster_mode(start_cluster, tmp_path, library, kind):
    framework, body = IN_A_CLUSTER[library]
    check_seeded(kind, framework.race(tmp_path, start_cluster(define(kind, KEY)), body), SEED)
