//! The roll call, with no settings.

use nextid::Engine;

use super::*;
use crate::embedded::{ok, wait};

on_each_pair!(
    running_nodes_put_back_what_was_lost,
    absent_nodes_are_named_and_take_one_command,
    a_failover_that_no_node_survives_takes_one_command,
    a_late_node_ends_the_doubt,
    a_switchover_and_a_rolling_restart_need_nobody,
);

fn running_nodes_put_back_what_was_lost(mut pair: Pair) {
    let (first, second) = (node(&pair.url()), node(&pair.url()));
    let tags = Tags::create(&first);
    let engine = ok(Engine::open(&pair.url()));
    let mut clients = vec![tags.load(&first), tags.load(&second)];
    first.expect("INCRBY chat:quiet 5 => 5");
    pair.start_lagging();

    // The replica never hears of this node, nor of these counters.
    let third = node(&pair.url());
    clients.push(tags.load(&third));
    second.expect("INCR chat:quiet => 6\nINCRBY chat:unknown 3 => 3");
    third
        .expect("INCR chat:unknown => 4\nTAG CREATE unknown order strict => OK\nINCR unknown => 1");
    assert_eq!(ok(ok(engine.tag("chat:quiet")).next()), 7);
    clients.iter().for_each(Clients::await_reservations);
    pair.fail_over();

    clients.iter().for_each(Clients::await_reservations);
    first.expect(
        "INCR chat:quiet => 8
        INCR chat:unknown => 5
        INCR unknown => 2
        INCR chat:new => 1
        TAG CREATE new => OK
        NEXTID new => 1",
    );
    let member = ok(engine.tag("chat:quiet"));
    assert_eq!(eventually("the engine serves", || wait(member.next()).ok()), 9);
    assert!(first.log().contains("the store has lost commits of this node"));
    clients.iter().for_each(Clients::assert_only_loading);
    drop(clients);
    tags.check_dense(3 * 40);
}

fn absent_nodes_are_named_and_take_one_command(mut pair: Pair) {
    let (survivor, mut dies) = (node(&pair.url()), node(&pair.url()));
    let tags = Tags::create(&survivor);
    let (clients, _of_the_dead) = (tags.load(&survivor), tags.load(&dies));
    pair.start_lagging();
    let mut passing = node(&pair.url());
    drop(tags.load(&passing));
    passing.expect("INCR chat:unknown => 1");
    passing.stop();
    dies.expect("TAG CREATE unknown => OK\nNEXTID unknown => 1");
    dies.kill();
    pair.fail_over();

    let absent =
        format!("{}, 1 that started too late for the new primary to know;", address(&dies));
    for command in ["INCR strict", "GET strict", "INCR chat:unknown", "NEXTIDS count 8000"] {
        let refusal = settled(&survivor, command);
        assert!(refusal.starts_with("-UNSAFE") && refusal.contains(&absent), "{refusal}");
        assert!(refusal.contains("`nextid repair --skip <ids>`"), "{refusal}");
    }
    survivor.tool(&["repair", "--skip", &SKIP.to_string()]).unwrap();
    clients.await_reservations();
    survivor.expect(&format!(
        "INCR chat:unknown => {first}\nTAG CREATE unknown => OK\nNEXTID unknown => {first}",
        first = SKIP + 1
    ));
    drop(clients);
    tags.check();
}

fn a_failover_that_no_node_survives_takes_one_command(mut pair: Pair) {
    let mut node = node(&pair.url());
    let tags = Tags::create(&node);
    let absent = address(&node);
    pair.start_lagging();
    drop(tags.load(&node));
    node.kill();
    pair.fail_over();

    node.start();
    for name in NAMES {
        let refusal = settled(&node, &format!("NEXTID {name}"));
        assert!(refusal.starts_with("-UNSAFE") && refusal.contains(&absent), "{refusal}");
        assert!(refusal.contains("TAG SKIP * <ids>"), "{refusal}");
    }
    node.expect(&format!("TAG SKIP * {SKIP} => […]"));
    drop(tags.load(&node));
    tags.check();
}

fn a_late_node_ends_the_doubt(mut pair: Pair) {
    let (punctual, mut late) = (node(&pair.url()), node(&pair.url()));
    let tags = Tags::create(&punctual);
    let clients = [tags.load(&punctual), tags.load(&late)];
    pair.start_lagging();
    clients.iter().for_each(Clients::await_reservations);
    late.expect("INCRBY chat:unknown 3 => 3");
    late.process().signal(Signal::STOP);
    pair.fail_over();

    let refusal = settled(&punctual, "INCR chat:unknown");
    assert!(refusal.starts_with("-UNSAFE") && refusal.contains(&address(&late)), "{refusal}");
    late.process().signal(Signal::CONT);
    clients.iter().for_each(Clients::await_reservations);
    punctual.expect("INCR chat:unknown => 4");
    drop(clients);
    tags.check_dense(2 * 40);
}

fn a_switchover_and_a_rolling_restart_need_nobody(mut pair: Pair) {
    let mut nodes = [(); 2].map(|()| Node::run(&on_a_fixed_port(&config(&pair.url(), ""))));
    let tags = Tags::create(&nodes[0]);
    let clients = nodes.each_ref().map(|node| tags.load(node));
    nodes[0].restart();
    clients.iter().for_each(Clients::await_reservations);
    pair.switch_over();
    // The first is stopped in the middle of the roll call, or before it has noticed.
    for node in &mut nodes {
        node.restart();
        clients.iter().for_each(Clients::await_reservations);
    }
    nodes[0].expect("INCR chat:new => 1");
    clients.iter().for_each(Clients::assert_only_loading);
    drop(clients);
    tags.check_dense(5 * 40);
}
