//! nextid over loopback, beside Redis and a bare loop: `cargo bench --bench network -- [PART]...`.
//! It needs Linux and two cores. benches/README.md has the method, and docs/performance.md the results.

mod chart;
mod durable_floor;
mod floor;
mod from_memory;
mod import;
mod load;
mod many;
mod members;
mod servers;
mod strict;
#[path = "../../tests/support/mod.rs"]
mod support;

const PARTS: [(&str, fn()); 23] = [
    ("redis", from_memory::redis),
    ("scripts", from_memory::scripts),
    ("batch", from_memory::batch),
    ("latency", from_memory::latency),
    ("snowflake", from_memory::snowflake),
    ("fairness", from_memory::fairness),
    ("tokens", from_memory::tokens),
    ("memory", from_memory::memory),
    ("growth", many::growth),
    ("pipelines", many::pipelines),
    ("million", many::million),
    ("repair", many::repair),
    ("roll-call", many::roll_call),
    ("stores", from_memory::stores),
    ("strict", strict::one_tag),
    ("neighbours", strict::neighbours),
    ("members", members::against_redis),
    ("checkpoints", members::checkpoints),
    ("scattered", members::scattered),
    ("strict-postgres", strict::on_postgres),
    ("strict-stores", strict::on_other_databases),
    ("import", import::members),
    ("builds", from_memory::builds),
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [mode, port, ids] = &words[..]
        && mode == "floor"
    {
        floor::serve(port.parse().unwrap(), ids.parse().unwrap());
    }
    if let [mode, port] = &words[..]
        && mode == "durable-floor"
    {
        durable_floor::serve(port.parse().unwrap());
    }
    if words == ["chart"] {
        return print!("{}", chart::draw(&std::io::read_to_string(std::io::stdin()).unwrap()));
    }
    let names = PARTS.map(|(name, _)| name);
    assert!(words.iter().all(|word| names.contains(&&**word)), "the parts are {names:?}");
    servers::print_peers();
    println!("\n| Work | nextid | Compared with | Ratio |\n|---|---|---|---|");
    for (name, run) in PARTS {
        if words.is_empty() || words.iter().any(|word| word == name) {
            run();
        }
    }
}
