//! `failover_skip` and `trust_failover`, with which a dead node needs nobody.

use super::*;
use crate::common::{TAGS, TINY};

on_each_pair!(
    a_skip_repeats_nothing,
    a_skip_that_was_too_small_halts_the_tag,
    trust_spares_the_wait_for_a_dead_node,
);

fn a_skip_repeats_nothing(mut pair: Pair) {
    let file = config(&pair.url(), &format!("failover_skip = {SKIP}\n{TINY}"));
    let (stays, mut dies) = (Node::run(&file), Node::run(&file));
    let histories = TAGS.map(|_| Arc::<History>::default());
    let load = |node: &Node| {
        let loads = [0, 1].map(|tag| Load::start(node.address, TAGS[tag], None, &histories[tag]));
        loads.iter().for_each(|load| load.await_more(3000));
        loads
    };
    let loads = load(&stays);
    pair.start_lagging();
    drop(load(&dies));
    dies.expect("TAG CREATE lost => OK\nNEXTID lost => 1");
    dies.kill();
    pair.fail_over();

    // Its file lacks the setting.
    let late = Node::run(&config(&pair.url(), TINY));
    let late_loads = load(&late);
    until("the old node is past the skip", || {
        stays.client().call("NEXTID count").ids().pop() > Some(SKIP)
    });
    loads.iter().for_each(|load| load.await_more(10_000));
    loads.iter().chain(&late_loads).for_each(Load::assert_only_loading);
    histories[0].check(1..=2 * SKIP, 19_000);
    histories[1].check(1..=MAX_ID, 19_000);
    late.expect(&format!("TAG CREATE lost => OK\nNEXTID lost => {}", SKIP + 1));
}

fn a_skip_that_was_too_small_halts_the_tag(mut pair: Pair) {
    let more = "failover_skip = 10\n[tags.count]\nstep = 10000\nmax_step = 10000\n[tags.whole]";
    let busy = Node::run(&config(&pair.url(), more));
    let mut holder = node(&pair.url());
    busy.client().id("count");
    pair.start_lagging();
    // It reserves for `count` alone.
    let lost = holder.client().id("count");
    holder.process().signal(Signal::STOP);
    pair.fail_over();
    until("the mark is past all that the holder has", || {
        busy.client().call("NEXTIDS count 10000").ids().first() > Some(&(lost + 100_000))
    });
    holder.process().signal(Signal::CONT);
    // No request has prompted this.
    holder.process().await_log("it is halted, because the store 'default' went backwards");
    holder.expect("NEXTID count => -UNSAFE …halted…TAG ADVANCE…");
    until("the other node has dropped its reserve too", || {
        busy.client().call("TAG INFO count").to_string().contains("halted")
    });
    busy.expect("NEXTID count => -UNSAFE …halted…");
    busy.client().id("whole");
    busy.expect(&format!("TAG ADVANCE count {SKIP} FORCE => OK"));
    let id = eventually("it resumes", || holder.client().call("NEXTID count").ids().pop());
    assert!(id > SKIP);
}

fn trust_spares_the_wait_for_a_dead_node(mut pair: Pair) {
    let [survivor, mut dies] =
        [(); 2].map(|()| Node::run(&config(&pair.url(), "trust_failover = true")));
    let tags = Tags::create(&survivor);
    let (clients, _of_the_dead) = (tags.load(&survivor), tags.load(&dies));
    dies.expect("INCRBY chat:quiet 3 => 3");
    dies.kill();
    pair.switch_over();

    clients.await_reservations();
    survivor.expect("INCR chat:quiet => 4\nINCR chat:new => 1");
    clients.assert_only_loading();
    drop(clients);
    tags.check_dense(2 * 40);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn trust_ends_when_a_node_has_lost_a_commit() {
    let mut pair = Pair::postgres(false);
    let [survivor, mut dies] =
        [(); 2].map(|()| Node::run(&config(&pair.url(), "trust_failover = true")));
    let tags = Tags::create(&survivor);
    pair.start_lagging();
    drop([tags.load(&survivor), tags.load(&dies)]);
    dies.kill();
    pair.fail_over();
    let refusal = settled(&survivor, "INCR strict");
    assert!(refusal.starts_with("-UNSAFE") && refusal.contains(&address(&dies)), "{refusal}");
}
