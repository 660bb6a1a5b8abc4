//! Code that was written for Redis: seeding, hashes, transactions and scripts.

mod differential;
mod keys;
mod races;
mod scripts;
mod seeds;
mod transactions;

use super::common::config;
use super::*;

/// The script of django-redis's `cache.incr`, in short.
const INCR_IF_EXISTS: &str = "`if redis.call('exists', KEYS[1]) == 1 then \
    return redis.call('incrby', KEYS[1], ARGV[1]) else return false end`";

/// What every shared store must do.
pub fn runs_on_two_nodes(url: &str) {
    let nodes = [(); 2].map(|()| Node::run(&config(url, keys::DECLARED)));
    keys::blank_tags_look_absent(&nodes[0], &nodes[1]);
    keys::fields_are_counters(&nodes[0], &nodes[1]);
    races::recipes_give_each_number_once(&nodes[0], &nodes[1]);
    seeds::no_draw_overtakes_a_seed(&nodes[0], &nodes[1]);
    seeds::a_rerun_does_not_see_what_it_has_created(&nodes[0], &nodes[1]);
    nodes[0].expect(
        r#"SET spread 10 => OK
        WATCH spread => OK
        MULTI => OK
        SET spread 11 => -UNSAFE tag 'spread': it is loose in a shared store…order strict…
        EXEC => -EXECABORT …order strict…
        EVAL `redis.call('set', KEYS[1], redis.call('get', KEYS[1]) + 1)` 1 spread => -UNSAFE …order strict…
        INCR spread => 11"#,
    );
}
