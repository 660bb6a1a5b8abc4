//! The library's public API: alone, in turns with a server, and beside servers on a database.

use std::pin::pin;
use std::task::{Context, Poll, Wake, Waker};
use std::time::SystemTime;

use nextid::{Engine, Error, ErrorKind, Order, Period, Tag, TagOptions, TokenMethod};
use tempfile::TempDir;

use super::common::{TAGS, TINY, config};
use super::support::databases::{Database, Etcd, Mysql, PASSWORD, Postgres};
use super::*;

/// The compiler checks that the public types can be shared between threads.
const _: () = {
    const fn shared<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}
    const fn error<T: std::error::Error>() {}
    shared::<(Engine, Tag, Error, nextid::Builder, TagOptions)>();
    error::<Error>();
};

/// The least of executors, to show that the API needs no tokio.
pub fn wait<T>(future: impl Future<Output = T> + Send) -> T {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let mut future = pin!(future);
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

#[track_caller]
pub fn ok<T>(future: impl Future<Output = Result<T, Error>> + Send) -> T {
    wait(future).unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
    assert!(!format!("{error:?}").contains("s3cret"), "{error}");
}

fn directory() -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let store = directory.path().join("ids").to_str().unwrap().into();
    (directory, store)
}

/// Draws in all three ways until `is_done`. Returns the first error that a retry can't cure.
fn draw(tag: &Tag, history: &History, lane: u64, is_done: impl Fn() -> bool) -> Result<(), Error> {
    for turn in (0..).take_while(|_| !is_done()) {
        let started = history.start();
        let ids = match turn % 3 {
            0 => wait(tag.next()).map(|id| vec![id]),
            1 => tag.try_next().map(Vec::from_iter),
            _ => wait(tag.next_batch(7)).map(Vec::from_iter),
        };
        match ids {
            Err(error) if error.kind() == ErrorKind::Unavailable => {}
            ids => history.record(Some(lane), started, &ids?),
        }
    }
    Ok(())
}

#[test]
fn an_engine_has_strict_tags_families_and_serial_numbers() {
    let (_directory, store) = directory();
    let engine = ok(Engine::open(&store));
    let strict = ok(engine.create("strict", TagOptions::new().order(Order::Strict)));
    let family = ok(engine.create("chat:", TagOptions::family().token(TokenMethod::Plain)));
    let member = ok(engine.tag("chat:1"));
    assert_eq!((ok(strict.last()), ok(member.last()), member.name()), (Some(0), None, "chat:1"));
    for tag in [&strict, &member] {
        let history = History::default();
        let draw =
            || (0..100).for_each(|_| history.record(None, history.ask(1), &[ok(tag.next())]));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(draw);
            }
        });
        assert_eq!((history.check_dense(400), ok(tag.last())), (0, Some(400)));
        assert_fails(tag.try_next(), ErrorKind::WrongKind, "use Tag::next");
    }
    ok(engine.advance("chat:2", 70));
    assert_eq!([None, Some("chat:1")].map(|after| ok(family.members(after)).len()), [2, 1]);
    assert_eq!(ok(member.decode_token(&ok(member.encode_token(400)))), 400);
    assert_fails(wait(family.next()), ErrorKind::WrongKind, "only its members count");
    assert_fails(wait(member.members(None)), ErrorKind::WrongKind, "only a family");
    assert_fails(
        wait(engine.create("chat:1", TagOptions::new())),
        ErrorKind::Unsafe,
        "in use as a member",
    );

    let daily = TagOptions::new().period(Period::Day).digits(3).format("{date}/{seq}");
    assert_fails(
        wait(engine.create("order", daily.clone().timezone("Mars"))),
        ErrorKind::Invalid,
        "no known zone",
    );
    let order = ok(engine.create("order", daily.timezone("Europe/Berlin").start(28000101998)));
    assert_eq!(
        Vec::from_iter(ok(order.next_batch(2)).map(|id| order.format(id))),
        ["28000101/998", "28000101/999"]
    );
    assert_fails(wait(order.next()), ErrorKind::Exhausted, "in the period 28000101");

    let shops = ok(engine.create("shop:", TagOptions::family().format("{member}-{seq}")));
    let shop = ok(engine.tag("shop:042"));
    assert_eq!([shop.format(ok(shop.next())), shops.format(1)], ["042-000001", "1"]);

    // Dropping the engine is a crash, and leaves no gap.
    drop(engine);
    assert_fails(wait(member.next()), ErrorKind::Closed, "closed");
    let engine = ok(Engine::open(&store));
    assert_eq!(
        ["strict", "chat:1", "chat:2"].map(|name| ok(ok(engine.tag(name)).next())),
        [401, 401, 71]
    );
}

#[test]
fn an_engine_and_a_server_take_turns_on_a_directory_without_a_gap() {
    let mut node = Node::new(&format!("[keys.main]\nsecret = '{KEY}'"));
    let store = node.path("data").to_str().unwrap().to_owned();
    let open = || Engine::builder(&store).token_key("main", KEY).open();
    let engine = ok(open());
    let order =
        ok(engine.create("order", TagOptions::new().token(TokenMethod::Aes).token_key("main")));
    let message = ok(engine.create("message", TagOptions::snowflake().layout("twitter")));
    assert_eq!(ok(order.next()), 1);
    let batch = ok(order.next_batch(5000));
    assert_eq!(batch.len(), 5000);
    assert!(batch.eq(2..5002));
    assert_eq!(ok(order.next_batch(0)).len(), 0);
    assert!(node.try_start().unwrap_err().contains("another process"));
    ok(engine.close());

    node.start();
    assert_fails(wait(open()), ErrorKind::Unsafe, "another process");
    let token = ok(order.encode_token(77));
    let id = node.client().id("message");
    node.expect(&format!("NEXTID order => 5002\nIDDECODE order {token} => 77"));
    let parts = message.decode(id).unwrap();
    let fields = node.client().map(&format!("IDINFO message {id}"));
    let unix_ms = parts.time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis();
    assert_eq!(unix_ms.to_string(), fields["unix_ms"]);
    assert_eq!(parts.sequence.to_string(), fields["sequence"]);
    node.stop();

    let engine = ok(open());
    assert_eq!(ok(ok(engine.tag("order")).next()), 5003);
    assert!(ok(ok(engine.tag("message")).next()) > id);
}

#[test]
fn a_key_can_be_replaced_and_old_tokens_stay() {
    let (_directory, store) = directory();
    let second = "5a".repeat(32);
    let engine = ok(Engine::builder(&store).token_key("a", KEY).token_key("b", &second).open());
    let tag = ok(engine.create("t", TagOptions::new().token(TokenMethod::Aes).token_key("a")));
    let [old, forged] = [ok(tag.next()), 1 << 40].map(|id| ok(tag.encode_token(id)));
    assert_fails(wait(engine.rotate_key("t", "c")), ErrorKind::Invalid, "Builder::token_key");
    ok(engine.rotate_key("t", "b"));
    let id = ok(tag.next());
    assert_eq!([old, ok(tag.encode_token(id))].map(|token| ok(tag.decode_token(&token))), [1, id]);
    assert_fails(wait(tag.decode_token(&forged)), ErrorKind::BadToken, "not one of its tokens");
}

#[test]
fn closing_or_dropping_under_load_stops_the_tags_and_repeats_nothing() {
    let (_directory, store) = directory();
    let histories = TAGS.map(|_| History::default());
    let options = [TagOptions::new().step(10).max_step(200), TagOptions::snowflake()];
    for round in 0..12 {
        let engine = ok(Engine::open(&store));
        let tags = [0, 1].map(|at| ok(engine.create(TAGS[at], options[at].clone())));
        std::thread::scope(|scope| {
            let goals = histories.each_ref().map(|history| history.count() + 2000);
            for (tag, history) in tags.iter().zip(&histories).cycle().take(4) {
                scope.spawn(move || {
                    assert_fails(draw(tag, history, 0, || false), ErrorKind::Closed, "closed")
                });
            }
            until("both tags issue", || {
                histories.iter().zip(goals).all(|(h, goal)| h.count() > goal)
            });
            if round % 2 == 0 {
                let clone = engine.clone();
                ok(engine.close());
                assert_fails(wait(clone.tag("count")), ErrorKind::Closed, "closed");
                ok(clone.close());
            }
            drop(engine);
            assert_fails(tags[0].try_next(), ErrorKind::Closed, "closed");
        });
    }
    for history in &histories {
        history.check(1..=MAX_ID, 24_000);
    }
}

#[test]
fn polling_without_waiting_gets_ids_and_then_the_reason() {
    let (_directory, store) = directory();
    let engine = ok(Engine::open(&store));
    let seat = ok(engine.create("seat", TagOptions::new().max(3).step(1)));
    let poll = || eventually("there is an answer", || seat.try_next().transpose());
    assert_eq!([(); 3].map(|()| poll().unwrap()), [1, 2, 3]);
    assert_fails(poll(), ErrorKind::Exhausted, "Engine::alter");
    ok(engine.alter("seat", TagOptions::new().max(100)));
    assert_eq!(poll().unwrap(), 4);
    ok(engine.advance("seat", 50));
    assert_eq!(poll().unwrap(), 51);
}

#[test]
fn mistakes_get_an_error_that_names_the_cause() {
    use ErrorKind::*;
    let (_directory, store) = directory();
    let builder = || Engine::builder(&store);
    for (builder, kind, text) in [
        (Engine::builder(""), Invalid, "store: expected a directory"),
        (Engine::builder("postgres:/app:s3cret@db"), Invalid, "store: expected a directory"),
        (builder().stripe(2, 2), Invalid, "stripe: "),
        (builder().timeout(Duration::MAX), Invalid, "timeout: "),
        (builder().failover_skip(u64::MAX), Invalid, "failover_skip: "),
        (builder().token_key("s3cret", "main"), Invalid, "64 hex digits"),
        (builder().auto_create(&"*".repeat(2000)), Invalid, "auto_create: "),
        (builder().create(false), Unsafe, "it is empty"),
        (builder().store_id("5f2c0e1d9a7b3c44"), Unsafe, "the application expects"),
    ] {
        assert_fails(wait(builder.open()), kind, text);
    }
    let secretive =
        Engine::builder("mysql://a:s3cret@db/x").password("s3cret").token_key("s3cret", "s3cret");
    assert!(!format!("{secretive:?}").contains("s3cret"));

    let engine = ok(builder().auto_create("order:*").max_tags(2).open());
    let create = |options| wait(engine.create("new", options));
    assert_fails(wait(engine.tag("odrer:1")), NotFound, "tag 'odrer:1': it does not exist");
    assert_fails(wait(engine.tag("a\nb")), Limit, "tag 'a\\nb': a name is 1 to 128");
    assert_fails(create(TagOptions::snowflake().step(5)), Invalid, "step does not apply");
    assert_fails(create(TagOptions::new().start(u64::MAX)), Invalid, "start: expected");
    assert_fails(
        create(TagOptions::snowflake().tick(Duration::from_micros(1500))),
        Invalid,
        "whole milli",
    );
    assert_fails(create(TagOptions::new().reserve_for(Duration::MAX)), Invalid, "reserve_for: ");
    let early = SystemTime::UNIX_EPOCH - Duration::from_secs(1);
    assert_fails(create(TagOptions::snowflake().epoch(early)), Invalid, "from 1970 on");
    assert_fails(
        create(TagOptions::new().token(TokenMethod::Aes).token_key("s3cret")),
        Invalid,
        "Builder::token_key",
    );
    let plain = create(TagOptions::new().token(TokenMethod::Plain)).unwrap();
    let order = ok(engine.tag("order:1"));
    assert_fails(create(TagOptions::new().start(9)), Invalid, "exists with other settings");
    assert_fails(wait(engine.tag("order:2")), Limit, "Builder::max_tags");
    assert_fails(wait(engine.alter("new", TagOptions::snowflake())), Unsafe, "for good");
    assert_fails(wait(engine.advance("new", u64::MAX)), Exhausted, "past its last ID");
    assert_fails(wait(order.next_batch(usize::MAX)), Limit, "at most 1000000");
    assert_fails(order.decode(1), WrongKind, "snowflake");
    assert_fails(wait(order.encode_token(1)), WrongKind, "no tokens");
    assert_fails(wait(plain.encode_token(u64::MAX)), Invalid, "its IDs end at");
    assert_fails(wait(plain.decode_token("!")), BadToken, "not one of its tokens");
    assert_eq!(ok(order.next()), 1);
}

#[test]
fn a_start_in_a_program_takes_the_skip_of_a_restore_that_forgot_the_tag() {
    let node = Node::new("");
    let (store, backup) = (node.path("data"), node.path("backup"));
    let open = || ok(Engine::open(store.to_str().unwrap()));
    let at_each_start =
        |engine: &Engine| wait(engine.create("invoice", TagOptions::new().start(1000)));
    ok(open().close());
    copy_tree(&store, &backup);
    let engine = open();
    assert_eq!(ok(at_each_start(&engine).unwrap().next()), 1000);
    drop(engine);

    copy_tree(&backup, &store);
    node.tool(&["repair", "--skip", "5000"]).unwrap();
    let engine = open();
    assert_eq!(ok(at_each_start(&engine).unwrap().next()), 6000);
    let small = || TagOptions::new().max(4000);
    assert_fails(
        wait(engine.create("small", small().start(9))),
        ErrorKind::NotFound,
        "Engine::recover",
    );
    assert_fails(wait(engine.recover("small", small())), ErrorKind::NotFound, "with a start");
    ok(engine.recover("small", small().start(900)));
    assert_eq!(ok(ok(engine.tag("small")).next()), 900);
}

#[test]
fn a_change_that_a_program_repeats_after_a_restore_takes_the_skip() {
    let mut node = Node::run("");
    node.expect("TAG CREATE altered => OK\nTAG CREATE revived => OK\nTAG DROP revived => OK");
    node.stop();
    let (store, backup) = (node.path("data"), node.path("backup"));
    let launch = || {
        let engine = ok(Engine::open(store.to_str().unwrap()));
        let options = TagOptions::new().start(5_000_000);
        ok(engine.alter("altered", options.clone()));
        [ok(engine.tag("altered")), ok(engine.create("revived", options))].map(|tag| ok(tag.next()))
    };
    copy_tree(&store, &backup);
    assert_eq!(launch(), [5_000_000; 2]);
    copy_tree(&backup, &store);
    node.tool(&["repair", "--skip", "10000"]).unwrap();
    assert_eq!(launch(), [5_010_000; 2]);
}

#[test]
fn a_store_opens_again_after_an_open_or_a_close_was_cancelled() {
    let (_directory, store) = directory();
    let mut context = Context::from_waker(Waker::noop());
    for id in 1..=20 {
        drop(pin!(Engine::open(&store)).poll(&mut context));
        let engine = ok(Engine::open(&store));
        assert_eq!(ok(ok(engine.tag("order")).next()), id);
        drop(pin!(engine.close()).poll(&mut context));
    }
}

#[test]
fn an_engine_outlives_the_runtime_that_opened_it() {
    let (_directory, store) = directory();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let engine = runtime.block_on(Engine::open(&store)).unwrap();
    drop(runtime);
    assert!(ok(ok(engine.tag("order")).next_batch(100_000)).eq(1..=100_000));
}

fn draws_beside_a_server(mut database: impl Database) {
    let url = database.url();
    let bare = url.replace(&format!(":{PASSWORD}"), "");
    let open = |password| Engine::builder(&bare).password(password).open();
    let node = Node::run(&config(&url, TINY));
    let refused = wait(open("wrong-s3cret")).unwrap_err();
    assert!(!format!("{refused:?}").contains("s3cret"), "{refused}");
    let histories = TAGS.map(|_| Arc::<History>::default());
    let loads = [0, 1].map(|at| Load::start(node.address, TAGS[at], Some(0), &histories[at]));
    for lane in 1..=4 {
        let engine = ok(open(PASSWORD));
        for ((name, history), load) in TAGS.iter().zip(&histories).zip(&loads) {
            let tag = ok(engine.tag(name));
            let goal = history.count() + 20_000;
            draw(&tag, history, lane, || history.count() > goal).unwrap();
            load.await_more(200);
        }
        if lane % 2 == 0 {
            ok(engine.close());
        }
    }
    drop(loads);
    for history in &histories {
        history.check(1..=MAX_ID, 80_000);
    }

    // Each side sees the other's changes.
    let engine = ok(open(PASSWORD));
    assert_fails(wait(engine.tag("new")), ErrorKind::NotFound, "Engine::create");
    let (new, count) =
        (ok(engine.create("new", TagOptions::new().start(500))), ok(engine.tag("count")));
    node.expect("NEXTID new => 500\nTAG DROP new => OK");
    until("the drop arrives", || wait(new.next()).is_err_and(|e| e.kind() == ErrorKind::NotFound));

    // An outage is ridden out on the reserve, and is reported when that is gone.
    ok(count.next());
    database.stop();
    ok(count.next());
    assert_fails(wait(count.next_batch(100_000)), ErrorKind::Unavailable, "try again");
    assert_fails(wait(open(PASSWORD)), ErrorKind::Unavailable, "not answering");
    assert_fails(wait(engine.close()), ErrorKind::Unavailable, "a gap");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_advance_in_a_program_lifts_no_halt() {
    let database = Postgres::new();
    let launch = || {
        let engine = ok(Engine::open(&database.url()));
        let order = ok(engine.create("order", TagOptions::new()));
        ok(engine.advance("order", 1000));
        (wait(order.next()), engine)
    };
    assert_eq!(launch().0.unwrap(), 1001);
    database.sql("DELETE FROM nextid_marks WHERE tag = 'order'");
    // The first start finds the mark gone, and the second finds the halt.
    assert_fails(launch().0, ErrorKind::Unsafe, "Engine::resume");
    let (refused, engine) = launch();
    assert_fails(refused, ErrorKind::Unsafe, "Engine::resume");
    ok(engine.resume("order", 900_000));
    assert_eq!(ok(ok(engine.tag("order")).next()), 900_001);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_engine_draws_beside_a_server_on_postgres() {
    draws_beside_a_server(Postgres::new());
}

#[test]
#[ignore = "needs MariaDB"]
fn an_engine_draws_beside_a_server_on_mariadb() {
    draws_beside_a_server(Mysql::mariadb());
}

#[test]
#[ignore = "needs etcd"]
fn an_engine_draws_beside_a_server_on_etcd() {
    draws_beside_a_server(Etcd::new(1));
}

#[test]
fn the_library_has_a_limit_on_members_too() {
    let directory = tempfile::tempdir().unwrap();
    let engine = ok(Engine::builder(directory.path().to_str().unwrap()).max_members(1).open());
    ok(engine.create("f:", TagOptions::family()));
    assert_eq!(ok(ok(engine.tag("f:1")).next()), 1);
    assert_fails(wait(ok(engine.tag("f:2")).next()), ErrorKind::Limit, "Builder::max_members");
}
