//! Runs sessions without sockets, on a simulated node.

use std::time::Duration;

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::time::Instant;

use super::execute::{Session, Stop};
use crate::common::secret::Secret;
use crate::engine::DEFAULT_TIMEOUT;
use crate::engine::internals::Fate;
use crate::engine::internals::SETTINGS;
use crate::server::commands::table::COMMANDS;
use crate::server::commands::turn::OUTPUT_WATERMARK;
use crate::server::service::Service;
use crate::server::service::auth::{Role, User, Users};
use crate::server::service::stats::Addresses;
use crate::simulation::{Node, Setup};
use crate::testing::seeded;
use crate::testing::support::client::{Client, request};

/// Besides the admin that a connection starts as, there is `reader`, and `narrow` who sees only `a`.
async fn service() -> (Service, Node) {
    let setup = Setup::alone();
    let node = setup.start().await;
    let user = |name, role, tags: &str| {
        User::new(name, None, role, vec![tags.to_owned().try_into().unwrap()])
    };
    let users = vec![
        user("default", Role::Admin, "*"),
        user("reader", Role::Monitor, "*"),
        user("narrow", Role::Issue, "a"),
        User::new("keeper", Some(&Secret::new("right")), Role::Issue, Vec::new()),
    ];
    let limits =
        crate::server::service::Limits { batch: 3000.try_into().unwrap(), ..Default::default() };
    let service = Service::new(
        node.registry.clone(),
        Users::new(users),
        limits,
        Default::default(),
        setup.clock,
    )
    .unwrap();
    service.set_started();
    (service, node)
}

fn session(service: &Service) -> Session<'_> {
    Session::new(
        service,
        service
            .stats
            .connect(Addresses { trusted: true, ..Addresses::default() }, Default::default()),
    )
}

/// What a fresh server answers to input that arrives in these pieces.
fn converse<'p>(pieces: impl Iterator<Item = &'p [u8]>) -> Vec<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let (service, node) = service().await;
        // So that commands really wait, and those behind them run ahead.
        node.set_fate(0, Fate::Slow(Duration::from_millis(1)));
        let (mut session, mut input, mut output, mut all) =
            (session(&service), BytesMut::new(), BytesMut::new(), Vec::new());
        for piece in pieces {
            input.extend_from_slice(piece);
            let mut stop = Stop::Yield;
            loop {
                all.extend(output.split());
                stop = match stop {
                    Stop::Yield => session.execute(&mut input, &mut output),
                    Stop::Wait(pending) => session.resume(pending.await, &mut output),
                    Stop::Input => break,
                    Stop::Close => return all,
                };
            }
        }
        all
    })
}

#[tokio::test]
async fn a_warmed_up_draw_allocates_nothing() {
    let (service, node) = service().await;
    node.create("message", "kind snowflake").await.unwrap();
    node.create("order", "step 1000000").await.unwrap();
    let commands = [
        "NEXTID order",
        "NEXTID order",
        "NEXTID message",
        "INCR order",
        "NEXTIDS order 100 AS STRING",
    ];
    let (mut session, requests) =
        (session(&service), commands.map(request).concat() + "NEXTID order\r\n");
    let (mut input, mut output) =
        (BytesMut::from(&*requests), BytesMut::with_capacity(OUTPUT_WATERMARK));
    while let Stop::Wait(pending) = session.execute(&mut input, &mut output) {
        session.resume(pending.await, &mut output);
    }
    let mut serve = || {
        output.clear();
        input.extend_from_slice(requests.as_bytes());
        assert!(matches!(session.execute(&mut input, &mut output), Stop::Input));
    };
    serve();
    assert_eq!(allocation_counter::measure(|| (0..100).for_each(|_| serve())).count_total, 0);
    assert!(output.ends_with(b":10608\r\n"), "102 rounds of 104 IDs");
}

#[tokio::test]
async fn a_list_of_many_clients_takes_many_turns() {
    let (service, _node) = service().await;
    let mut sessions: Vec<_> = (0..5000).map(|_| session(&service)).collect();
    let (mut input, mut all, mut turns) = (BytesMut::from("CLIENT LIST\r\n"), Vec::new(), 0);
    loop {
        let mut output = BytesMut::new();
        let stop = sessions[0].execute(&mut input, &mut output);
        assert!(output.len() < 2 * OUTPUT_WATERMARK);
        all.extend(output);
        if matches!(stop, Stop::Input) {
            break;
        }
        assert!(sessions[0].queued_bytes() > 0);
        turns += 1;
    }
    let list = Client::over(std::io::Cursor::new(all)).read().unwrap().text();
    assert!(turns > 20 && list.lines().count() == 5000, "{turns} turns");
}

/// Runs the commands to their end. Returns the replies, and how much simulated time that took.
async fn run(session: &mut Session<'_>, commands: &str) -> (String, Duration) {
    let (mut input, mut output, started) = (commands.into(), BytesMut::new(), Instant::now());
    let (mut stop, mut all) = (Stop::Yield, Vec::new());
    loop {
        all.extend(output.split());
        stop = match stop {
            Stop::Yield => session.execute(&mut input, &mut output),
            Stop::Wait(pending) => session.resume(pending.await, &mut output),
            Stop::Input | Stop::Close => {
                return (String::from_utf8(all).unwrap(), started.elapsed());
            }
        };
    }
}

#[tokio::test(start_paused = true)]
async fn after_five_wrong_passwords_a_right_one_waits_as_long() {
    let (service, _node) = service().await;
    let mut open = session(&service);
    for (commands, reply, ms) in [
        (&*"AUTH keeper x\r\n".repeat(4), "-WRONGPASS", 0),
        ("AUTH keeper right\r\n", "+OK", 0),
        ("HELLO 3 AUTH nobody x\r\n", "-WRONGPASS", 0),
        ("AUTH keeper right\r\n", "+OK", 125),
        ("AUTH keeper x\r\n", "-WRONGPASS", 125),
        ("MULTI\r\nAUTH keeper right\r\nEXEC\r\n", "*1\r\n+OK", 250),
        (&"AUTH keeper x\r\n".repeat(102), "-WRONGPASS", 250 + 500 + 100 * 1000),
        ("HELLO 3 AUTH keeper right\r\n", "%7", 1000),
    ] {
        let (replies, took) = run(&mut session(&service), commands).await;
        assert_eq!((replies.contains(reply), took.as_millis()), (true, ms), "{replies}");
    }
    assert_eq!(run(&mut open, "PING\r\n").await, ("+PONG\r\n".into(), Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_over_many_tags_waits_for_them_together() {
    let lines =
        |line: &str| (0..900).map(|n| line.replace('#', &n.to_string())).collect::<String>();
    for (commands, replies) in [
        (lines("NEXTID t#\r\n"), lines(":1\r\n")),
        (
            lines("SET t# #\r\nINCRBY t# 1000\r\n"),
            (1000..1900).map(|id| format!("+OK\r\n:{id}\r\n")).collect(),
        ),
        (
            format!("MULTI\r\n{}EXEC\r\n", lines("INCR t#\r\n")),
            format!("*900\r\n{}", lines(":1\r\n")),
        ),
    ] {
        let (service, node) = service().await;
        node.set_fate(0, Fate::Slow(Duration::from_millis(2)));
        let (given, took) = run(&mut session(&service), &commands).await;
        assert!(given.ends_with(&replies) && took < Duration::from_millis(900), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_of_strict_draws_shares_its_commits() {
    let lines =
        |line: &str| (1..=60).map(|n| line.replace('#', &n.to_string())).collect::<String>();
    let recipe = lines("INCR day:#\r\nEXPIRE day:# 86400\r\nTTL day:#\r\n");
    for (commands, replies) in [
        (lines("INCR strict\r\n"), lines(":#\r\n")),
        (lines("INCR strict\r\nINCR loose\r\nINCR day:1\r\n"), lines(":#\r\n:#\r\n:#\r\n")),
        (recipe.clone(), lines(":1\r\n:1\r\n:-1\r\n")),
        (format!("MULTI\r\n{recipe}EXEC\r\n"), format!("*180\r\n{}", lines(":1\r\n:1\r\n:-1\r\n"))),
        ((1..=60).map(|n| request(&format!("INCR day:{n}"))).collect(), lines(":1\r\n")),
        (lines("INCR day:1\r\nSETNX day:1 0\r\n"), lines(":#\r\n:0\r\n")),
        (lines("INCR day:1\r\nEXISTS day:1\r\n"), lines(":#\r\n:1\r\n")),
        (lines("SET day:1 #0\r\nINCR day:1\r\n"), lines("+OK\r\n:#1\r\n")),
        (
            lines("MULTI\r\nINCR day:1\r\nEXPIRE day:1 60\r\nEXEC\r\n"),
            lines("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:#\r\n:1\r\n"),
        ),
    ] {
        let (service, node) = service().await;
        let setup = "TAG CREATE strict order strict start 0\r\nTAG CREATE loose start 0\r\n\
            TAG CREATE day: kind family ignore_expire true\r\nINCR strict\r\nINCR loose\r\nINCR day:0\r\n";
        run(&mut session(&service), setup).await;
        node.set_fate(0, Fate::Slow(Duration::from_millis(10)));
        let (given, took) = run(&mut session(&service), &commands).await;
        assert!(given.ends_with(&replies), "{given}");
        assert_eq!(took, Duration::from_millis(10), "one commit");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_that_outruns_the_store_is_slowed_and_not_refused() {
    let (service, node) = service().await;
    node.create("seq:", "kind family").await.unwrap();
    node.set_fate(0, Fate::Slow(Duration::from_millis(20)));
    let pipeline = |from: usize| {
        let commands: String = (0..1000).map(|n| format!("INCR seq:{from}:{n}\r\n")).collect();
        let mut session = session(&service);
        async move { run(&mut session, &commands).await.0 }
    };
    let replies = futures_util::future::join_all((0..120).map(pipeline)).await;
    assert!(replies.iter().all(|replies| *replies == ":1\r\n".repeat(1000)));
}

#[tokio::test(start_paused = true)]
async fn no_strict_request_waits_beyond_the_timeout() {
    let (service, node) = service().await;
    node.create("seq:", "kind family").await.unwrap();
    run(&mut session(&service), "INCR seq:1\r\n").await;
    // The store is slow, but within its timeout. The second request would need the next commit too.
    node.set_fate(0, Fate::Slow(DEFAULT_TIMEOUT * 9 / 10));
    let second = async {
        tokio::time::sleep(Duration::from_millis(10)).await;
        run(&mut session(&service), "INCR seq:1\r\n").await
    };
    let mut first = session(&service);
    let ((first, _), (second, took)) = tokio::join!(run(&mut first, "INCR seq:1\r\n"), second);
    assert_eq!((&*first, &second[..8], took), (":2\r\n", "-LOADING", DEFAULT_TIMEOUT));
}

/// Mostly commands that are nearly right, since random bytes alone get no further than the scanner.
fn any_request() -> impl Strategy<Value = Vec<u8>> {
    // These report times and counts, which do depend on how the input arrives. After garbage, the
    // second word of `COMMAND INFO` can become a command.
    let steady = |name: &&str| {
        ![
            "info",
            "time",
            "client|info",
            "client|list",
            "tag|info",
            "sentinel|master",
            "command|info",
        ]
        .iter()
        .any(|n| name.starts_with(n))
    };
    let names = COMMANDS
        .iter()
        .flat_map(|c| c.subcommands.iter().chain([c]))
        .map(|c| c.name)
        .filter(steady);
    let names: Vec<_> = names
        .chain(["nextid", "nextids", "tag|create", "tag|alter"].repeat(8))
        .map(|n| n.replace('|', " "))
        .collect();
    let values = "a b 0 1 2 3 100 -1 9223372036854775806 9223372036854775807 18446744073709551615 AS STRING NX WITHTOKEN plain strict family day {seq} 1ms 300days * [ COUNT";
    let words: Vec<_> =
        values.split(' ').chain(SETTINGS.iter().map(|setting| setting.name)).collect();
    let command = (select(names), select(&["a", "b", "ab", ""][..]), vec(select(words), 0..4))
        .prop_map(|(name, tag, words)| {
            format!("{name} {tag} {}", words.join(" "))
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        });
    prop_oneof![
        20 => (command.clone(), 1..4usize).prop_map(|(command, times)| request(&command).repeat(times).into_bytes()),
        8 => command.prop_map(|command| (command + "\r\n").into_bytes()),
        1 => vec(prop_oneof![any::<u8>(), select(&b"*$\r\n\"'\\-012 "[..])], 0..16),
    ]
}

/// Draws that the shortcut knows, among all that can change whether it may serve them.
fn any_draw_or_change() -> impl Strategy<Value = String> {
    const DRAWS: &str = "NEXTID {},nextid {},INCR {},incr {},INCRBY {} 1,INCRBY {} 10,NEXTIDS {} 2";
    const CHANGES: &str = "TAG DROP {},TAG CREATE {},TAG CREATE {} kind snowflake wide_incr true,\
        TAG ALTER {} max 9,TAG ALTER {} max 9999,TAG ADVANCE {} 7,TAG ADVANCE {} 5000,\
        TAG ALTER {} reply string,TAG ALTER {} max 9223372036854775806 reply integer,\
        TAG ALTER {} wide_incr true,MULTI,EXEC,SUBSCRIBE c,RESET,HELLO 3,AUTH reader x,AUTH narrow x";
    let one_of = |list: &'static str| select(list.split(',').collect::<Vec<_>>());
    (prop_oneof![3 => one_of(DRAWS), 1 => one_of(CHANGES)], one_of("a,b"))
        .prop_map(|(command, tag)| command.replace("{}", tag))
}

/// Commands on strict tags and members, among all that can change how they are served.
fn any_strict_command() -> impl Strategy<Value = String> {
    const COMMANDS: &str = "INCR {},INCR {},INCRBY {} 3,NEXTIDS {} 2,GET {},SET {} 5,SETNX {} 2,\
        EXPIRE {} 9,TTL {},TYPE {},MGET {} f1,TAG ADVANCE {} 7,MULTI,EXEC,NEXTID {},EXISTS {},\
        HINCRBY {} x 1,TAG IMPORT {} 9,WATCH {}";
    const CHANGES: &str = "TAG CREATE f kind family max 12 ignore_expire true,TAG DROP f,\
        TAG CREATE f1 kind family,TAG CREATE {} order strict max 9,TAG ALTER {} max 20,SET f2 1 EX 5";
    let one_of = |list: &'static str| select(list.split(',').collect::<Vec<_>>());
    (prop_oneof![3 => one_of(COMMANDS), 1 => one_of(CHANGES)], one_of("s,f1,f2,f12"))
        .prop_map(|(command, tag)| command.replace("{}", tag))
}

fn text(bytes: Vec<u8>) -> String {
    bytes.escape_ascii().to_string()
}

proptest! {
    #![proptest_config(seeded(3000))]

    /// The shortcut takes no inline command.
    #[test]
    fn the_shortcut_answers_as_the_table_does(commands in vec((any_draw_or_change(), 1..4usize), 1..40)) {
        let replies = |write: fn(&str) -> String| {
            let input: String = commands.iter().map(|(command, times)| write(command).repeat(*times)).collect();
            text(converse([input.as_bytes()].into_iter()))
        };
        prop_assert_eq!(replies(request), replies(|command| format!("{command}\r\n")));
    }

    #[test]
    fn a_strict_pipeline_answers_as_single_commands_do(commands in vec((any_strict_command(), 1..4usize), 1..40)) {
        let each = |(command, times): &(String, usize)| vec![request(command); *times];
        let setup = ["TAG CREATE s order strict max 15", "TAG CREATE f kind family max 12 ignore_expire true"];
        let requests: Vec<_> = setup.map(request).into_iter().chain(commands.iter().flat_map(each)).collect();
        let together = text(converse([requests.concat().as_bytes()].into_iter()));
        prop_assert_eq!(together, text(converse(requests.iter().map(String::as_bytes))));
    }

    #[test]
    fn any_input_split_anywhere_gets_the_same_replies(requests in vec(any_request(), 1..25), piece in 1..40usize) {
        let input = requests.concat();
        prop_assert_eq!(text(converse(input.chunks(piece))), text(converse([&input[..]].into_iter())));
    }
}
