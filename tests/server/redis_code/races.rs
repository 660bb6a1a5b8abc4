//! Recipes that read a counter and act on the value, from several connections at once.

use super::*;

const EACH: u64 = 60;

/// One way to get a number. `None` means that it must be tried again.
type Recipe = fn(&mut Client, &str) -> Option<u64>;

const RECIPES: [(&str, Recipe); 9] = [
    ("watch", |client, name| {
        client.expect(&format!("WATCH {name} => OK"));
        let next = client.call(&format!("GET {name}")).ids().pop().unwrap_or(0) + 1;
        (transaction(client, [format!("SET {name} {next}")]) != Reply::Null).then_some(next)
    }),
    ("get_after", |client, name| {
        transaction(client, [format!("INCR {name}"), format!("GET {name}")]).ids().pop()
    }),
    ("get_after_script", |client, name| {
        let script = format!("EVAL `redis.call('incr', KEYS[1])` 1 {name}");
        transaction(client, [script, format!("GET {name}")]).ids().pop()
    }),
    ("script_after", |client, name| {
        let script = format!("EVAL `return redis.call('get', KEYS[1])` 1 {name}");
        transaction(client, [format!("INCR {name}"), script]).ids().pop()
    }),
    ("get_before", |client, name| {
        let mut replies =
            transaction(client, [format!("GET {name}"), format!("INCR {name}")]).items();
        Some(replies.remove(0).ids().pop().unwrap_or(0) + 1)
    }),
    ("get_and_set", |client, name| {
        let script = "local n = (redis.call('get', KEYS[1]) or 0) + 1 redis.call('set', KEYS[1], n) return n";
        eval(client, script, name)
    }),
    ("ignored_reply", |client, name| {
        eval(
            client,
            "local n = redis.call('get', KEYS[1]) or 0 redis.call('incr', KEYS[1]) return n + 1",
            name,
        )
    }),
    ("caught", |client, name| {
        let script = "local n = (redis.call('get', KEYS[1]) or 0) + 1 \
            pcall(redis.pcall, 'set', KEYS[1], n) return n";
        eval(client, script, name)
    }),
    ("seed", |client, name| {
        let script = "if redis.call('exists', KEYS[1]) == 0 then redis.call('set', KEYS[1], 1) return 1 end \
            return redis.call('incr', KEYS[1])";
        eval(client, script, name)
    }),
];

fn transaction<const N: usize>(client: &mut Client, commands: [String; N]) -> Reply {
    let all = ["MULTI".into()].into_iter().chain(commands).chain(["EXEC".into()]);
    let reply = client.pipeline(all).pop().unwrap();
    assert!(!reply.to_string().contains('-'), "{reply}");
    reply
}

fn eval(client: &mut Client, script: &str, name: &str) -> Option<u64> {
    let reply = client.call(&format!("EVAL `{script}` 1 {name}"));
    assert!(
        reply.ids().len() == 1 || reply.to_string().contains("in each of its 64 runs"),
        "{reply}"
    );
    reply.ids().pop()
}

/// All numbers that four connections get, in order. One of them only sends `INCR`.
fn race(nodes: [&Node; 2], recipe: Recipe, name: &str) -> Vec<u64> {
    let plain: Recipe = |client, name| client.call(&format!("INCR {name}")).ids().pop();
    let workers = [(0, recipe), (1, recipe), (0, recipe), (1, plain)];
    let mut numbers = std::thread::scope(|scope| {
        let threads = workers.map(|(node, recipe)| {
            let mut client = nodes[node].client();
            let one = move |_| eventually("a number comes", || recipe(&mut client, name));
            scope.spawn(|| Vec::from_iter((0..EACH).map(one)))
        });
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    numbers.sort_unstable();
    numbers
}

/// On a strict tag and on a member. The nodes may be the same.
pub fn recipes_give_each_number_once(node: &Node, other: &Node) {
    node.expect("TAG CREATE race: kind family => OK");
    for (label, recipe) in RECIPES {
        node.expect(&format!("TAG CREATE {label} order strict => OK"));
        for name in [label.into(), format!("race:{label}")] {
            assert_eq!(race([node, other], recipe, &name), Vec::from_iter(1..=4 * EACH), "{name}");
        }
    }
}

#[test]
fn no_recipe_repeats_a_number_or_leaves_a_gap() {
    let node = Node::run("[server]\nthreads = 4");
    recipes_give_each_number_once(&node, &node);
    for (label, recipe) in RECIPES {
        let name = format!("loose_{label}");
        node.expect(&format!("TAG CREATE {name} step 7 max_step 7 => OK"));
        assert_eq!(race([&node; 2], recipe, &name), Vec::from_iter(1..=4 * EACH), "{name}");
    }
}
