"""How each framework connects, and a way to run its code from many workers at once."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from subprocess import PIPE
from textwrap import dedent, indent

from harness import program, spawn

# The workers of a race, over all nodes.
WORKERS = 4


@dataclass
class Framework:
    """A program that connects, prints a line, and waits for the number of threads to run.

    Each thread runs the function whose body replaces BODY, and its result is printed as a line of
    JSON. The body can call `repeat(times, f)` for a list of results, and `refusal(f)` for the message
    of the server's error that the framework raises.
    """

    language: str
    source: str
    has_threads: bool = False
    # What the framework puts in front of a key.
    prefix: str = ""

    def run(self, folder, node, body):
        """The result of one worker."""
        [result] = self.race(folder, [node], body, workers=1)
        return result

    def race(self, folder, nodes, body, workers=WORKERS):
        """The results of workers that are spread over the nodes, and begin at the same moment."""
        threads = workers // len(nodes) if self.has_threads else 1
        code = self.source.replace("BODY", indent(dedent(body), "    "))
        with ExitStack() as stack:
            children = []
            for index in range(workers // threads):
                node = nodes[index % len(nodes)]
                (folder / str(index)).mkdir(exist_ok=True)
                command = program(folder / str(index), self.language, code, node)
                pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
                children.append(stack.enter_context(spawn(command, env=node.env, **pipes)))
            for child in children:
                assert child.stdout.readline() == "ready\n", child.communicate()
            for child in children:
                print(threads, file=child.stdin, flush=True)

            results = []
            for child in children:
                output, errors = child.communicate()
                assert (child.returncode, errors) == (0, ""), output + errors
                results += map(json.loads, output.splitlines())
        assert len(results) == workers
        return results


def python(connect, **options):
    source = """
def repeat(times, call):
    return [call() for _ in range(times)]

def refusal(call):
    try:
        return {"returned": call()}
    except Exception as error:
        return str(error.__cause__ or error)

def work(_):
BODY

threads = int(input("ready\\n"))
with ThreadPoolExecutor(threads) as pool:
    for result in pool.map(work, range(threads)):
        print(json.dumps(result))
"""
    imports = "import json, os\nfrom concurrent.futures import ThreadPoolExecutor\n"
    return Framework("python", imports + dedent(connect) + source, has_threads=True, **options)


def php(connect, **options):
    source = """
function repeat($times, $call) {
    return array_map(fn () => $call(), range(1, $times));
}

function refusal($call) {
    try {
        return ['returned' => $call()];
    } catch (RedisException $error) {
        return $error->getMessage();
    }
}

echo "ready\\n";
fgets(STDIN);
echo json_encode((function () use ($client) { BODY })()), "\\n";
"""
    return Framework("php", "<?php" + dedent(connect) + source, **options)


DJANGO = python(
    """
    from django.conf import settings
    from django.core.cache import cache

    settings.configure(CACHES={"default": {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": "redis://127.0.0.1:6390/1",
        "OPTIONS": {"PASSWORD": os.getenv("NEXTID_PASSWORD")},
    }})
    cache.client.get_client().ping()
    """,
    prefix=":1:",
)

REDIS_PY_CLUSTER = python(
    """
    from redis.cluster import RedisCluster

    client = RedisCluster("127.0.0.1", 6390, password=os.getenv("NEXTID_PASSWORD"))
    """
)

PHPREDIS = php(
    """
    $client = new Redis();
    $client->connect('127.0.0.1', 6390);
    """
)

# The settings are those of a new Laravel application.
LARAVEL = php(
    r"""
    require 'Illuminate/Cache/autoload.php';
    require 'Illuminate/Redis/autoload.php';

    $redis = new Illuminate\Redis\RedisManager(null, 'phpredis', [
        'options' => ['cluster' => 'redis', 'prefix' => 'laravel_database_'],
        'cache' => ['host' => '127.0.0.1', 'port' => 6390, 'database' => '1'],
    ]);
    $store = new Illuminate\Cache\RedisStore($redis, 'laravel_cache', 'cache');
    $client = new Illuminate\Cache\Repository($store);
    $store->connection();
    """,
    prefix="laravel_database_laravel_cache:",
)

# Rails gives each error to a handler, and returns nil or false. This handler keeps the message.
RAILS = Framework(
    "ruby",
    """
require "active_support"
require "active_support/cache"
require "active_support/core_ext/numeric/time"
require "json"

handler = ->(exception:, **) { Thread.current[:error] = exception.message }
cache = ActiveSupport::Cache.lookup_store(
  :redis_cache_store, url: "redis://127.0.0.1:6390/1", pool_size: 4, read_timeout: 60, error_handler: handler
)

def repeat(times, &call) = Array.new(times, &call)

def refusal
  returned = yield
  message, Thread.current[:error] = Thread.current[:error], nil
  returned ? { returned: returned } : message
end

work = lambda do
BODY
ensure
  raise Thread.current[:error] if Thread.current[:error]
end

puts "ready"
$stdout.flush
Array.new(Integer(gets)) { Thread.new(&work) }.each { |thread| puts JSON.generate(thread.value) }
""",
    has_threads=True,
)

IOREDIS_CLUSTER = Framework(
    "js",
    """
import { once } from "node:events";
import { Cluster } from "ioredis";

const redisOptions = { password: process.env.NEXTID_PASSWORD };
const client = new Cluster([{ host: "127.0.0.1", port: 6390 }], { redisOptions });
const repeat = (times, call) => Promise.all(Array.from({ length: times }, call));

await once(client, "ready");
console.log("ready");
await once(process.stdin, "data");
process.stdin.destroy();
console.log(JSON.stringify(await (async () => { BODY })()));
await client.quit();
""",
)
