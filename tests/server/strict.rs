//! Strict tags and members on three real nodes, on each shared store.

use super::common::{config, on_both_servers, with_first_host};
use super::counters::members_are_counters;
use super::support::databases::{Database, Etcd, Flavor, Mysql, Postgres, mysql_url};
use super::*;

const TAGS: &str = "[tags.strict]\norder = 'strict'\n[tags.'chat:']\nkind = 'family'\n[tags.daily]\nperiod = 'day'";
const NAMES: [&str; 3] = ["strict", "chat:1", "daily"];

struct Cluster {
    nodes: [Node; 3],
    histories: [Arc<History>; 3],
}

impl Cluster {
    fn on(url: &str) -> Self {
        // Nodes are dead or paused at each change of primary, and none of those loses a commit.
        let file = config(url, &format!("trust_failover = true\n{TAGS}"));
        let nodes = [(); 3].map(|()| Node::run(&on_a_fixed_port(&file)));
        Self { nodes, histories: Default::default() }
    }

    fn load(&self) -> Vec<Load> {
        let names = || NAMES.iter().zip(&self.histories);
        let on = |node: &Node| {
            let address = node.address;
            names().map(move |(name, history)| Load::start(address, name, None, history))
        };
        self.nodes.iter().flat_map(on).collect()
    }

    /// Every node gets its turn, and an ID is missing only if its request was refused. Returns the refusals.
    fn check_under_load(&self) -> Vec<String> {
        let loads = self.load();
        let mut refusals = Vec::new();
        for (node, (name, history)) in
            self.nodes.iter().cycle().zip(NAMES.iter().zip(&self.histories).cycle()).take(30)
        {
            let started = history.start();
            match node.client().call(&format!("GET {name}")) {
                Reply::Error(refusal) => refusals.push(refusal),
                reply => history.record_read(started, reply.ids().pop().unwrap_or(0)),
            }
        }
        loads.iter().for_each(|load| load.await_more(1000));
        let errors: Vec<_> = loads.iter().map(|load| load.errors.clone()).collect();
        drop(loads);
        for history in &self.histories[..2] {
            history.check_dense(3000);
        }
        refusals.extend(errors.iter().flat_map(|errors| errors.lock().unwrap().clone()));
        refusals
    }

    /// Kills and pauses each node in turn, and after each, calls `change_primary` with its index.
    fn survives(mut self, mut change_primary: impl FnMut(usize)) {
        assert_eq!(self.check_under_load(), [""; 0]);
        assert!(self.histories.iter().all(|history| history.unanswered() == 0));
        let loads = self.load();
        let go_on = |without: Option<usize>| {
            let running =
                loads.chunks(NAMES.len()).enumerate().filter(|(node, _)| Some(*node) != without);
            running.flat_map(|(_, loads)| loads).for_each(|load| load.await_more(200));
        };
        for (index, node) in self.nodes.iter_mut().enumerate() {
            node.kill();
            go_on(Some(index));
            node.start();
            go_on(None);
            node.process().signal(Signal::STOP);
            go_on(Some(index));
            change_primary(index);
            go_on(Some(index));
            node.process().signal(Signal::CONT);
            go_on(None);
        }
        loads.iter().for_each(Load::assert_only_loading);
        drop(loads);
        let [strict, member, daily] = &self.histories;
        let missing = [strict, member].map(|history| history.check_dense(8000));
        // Each node has 40 IDs of a name in flight, at each of its faults and of the store's.
        assert!(missing.iter().all(|missing| *missing <= 1000), "{missing:?}");
        println!(
            "{} IDs, with {missing:?} missing",
            strict.count() + member.count() + daily.count()
        );
        daily.check_strict(20_000_000_000_000..=MAX_ID, 8000);
    }
}

/// For each name, one node creates a tag or a family while two others use it for the first time.
fn creation_races_first_use(url: &str) {
    let nodes = [(); 3].map(|()| Node::run(&config(url, "")));
    nodes[0].expect("TAG CREATE race: kind family => OK");
    let mut clients = nodes.each_ref().map(Node::client);
    let mut won = [0, 0];
    let mut head_start = Duration::from_millis(5);
    for round in 0..40 {
        let name = format!("race:{round}:x");
        let create = match round % 2 {
            0 => format!("TAG CREATE {name} order strict start 100"),
            _ => format!("TAG CREATE race:{round}: kind family start 100"),
        };
        clients[0].send(request(&create)).unwrap();
        // This places the first use. It closes in on the moment at which the winner changes.
        std::thread::sleep(head_start);
        clients[1..]
            .iter_mut()
            .for_each(|client| client.send(request(&format!("INCR {name}"))).unwrap());
        let [created, a, b] = clients.each_mut().map(|client| client.read().unwrap());
        let is_created = created.to_string() == "OK";
        assert!(is_created || created.to_string().contains("in use as a member"), "{created}");
        let first = if is_created { 100 } else { 1 };
        let mut ids = [a.ids(), b.ids()].concat();
        ids.sort_unstable();
        assert_eq!((ids, clients[0].id(&name)), (vec![first, first + 1], first + 2), "{a} {b}");
        won[usize::from(is_created)] += 1;
        head_start = head_start.mul_f64(if is_created { 0.7 } else { 1.4 });
    }
    assert!(won.iter().all(|won| *won > 0), "{won:?}");
}

fn serves_families(url: &str) {
    members_are_counters(&Node::run(&config(url, "")));
    creation_races_first_use(url);
    super::redis_code::runs_on_two_nodes(url);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let mut primary = Postgres::new();
    serves_families(&primary.url());
    let standby = primary.synchronous_standby();
    let url = with_first_host(&primary.url(), standby.port);
    Cluster::on(&url).survives(|round| {
        if round == 1 {
            primary.stop();
            standby.promote();
        }
    });
}

on_both_servers!(on_a_mysql_pair);

fn on_a_mysql_pair(flavor: Flavor) {
    let mut primary = Mysql::primary(flavor);
    let replica = primary.replica();
    primary.sql("SET GLOBAL binlog_format = STATEMENT");
    serves_families(&primary.url());
    Cluster::on(&mysql_url(&[primary.port, replica.port])).survives(|round| {
        if round == 1 {
            primary.sql("SET GLOBAL read_only = 1");
            replica.catch_up_with(&primary);
            primary.stop();
            replica.promote();
        }
    });
}

#[test]
#[ignore = "needs MariaDB with Galera"]
fn on_galera() {
    let members = Mysql::galera::<2>();
    let nodes = [0, 1, 0].map(|member| Node::run(&config(&members[member].url(), TAGS)));
    // Members don't take turns. On a slow machine, one can lose to the other for longer than a request waits.
    let refusals = Cluster { nodes, histories: Default::default() }.check_under_load();
    assert_eq!(refusals.iter().find(|refusal| !refusal.starts_with("LOADING")), None);
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    let mut etcd = Etcd::new(3);
    serves_families(&etcd.url());
    Cluster::on(&etcd.url()).survives(|_| {
        let leader = eventually("etcd has a leader", || etcd.leader());
        etcd.members[leader] = None;
        eventually("etcd has another leader", || etcd.leader().filter(|new| *new != leader));
        etcd.start_member(leader);
        until("the member is back", || etcd.is_healthy(leader));
    });
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and etcd"]
fn a_family_migrates_through_every_kind_of_store_and_is_repaired_in_each() {
    let postgres = Postgres::new();
    let mariadb = Mysql::mariadb();
    let etcd = Etcd::new(1);
    let mut node = Node::run(TAGS);
    let last = tempfile::tempdir().unwrap();
    let incr_all = |node: &Node, members: usize, expected: i64| {
        let replies = node.client().pipeline((0..members).map(|n| format!("INCR chat:{n}")));
        assert!(replies == vec![Reply::Integer(expected); members]);
    };
    incr_all(&node, 11_000, 1);
    let [first, last] =
        [node.path("data"), last.path().into()].map(|path| path.display().to_string());
    for (step, pair) in
        (1..).zip([first, postgres.url(), mariadb.url(), etcd.url(), last].windows(2))
    {
        node.stop();
        node.tool(&["migrate", "--from", &pair[0], "--to", &pair[1]]).unwrap();
        node.tool(&["repair", "--store", &pair[1], "--skip", "100"]).unwrap();
        node.configure(&config(&pair[1], TAGS));
        node.start();
        incr_all(&node, 11_000, 101 * step + 1);
        node.expect(&format!("INCR chat:new{step} => {}", 100 * step + 1));
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_missing_table_of_members_stops_only_families() {
    let postgres = Postgres::new();
    let mariadb = Mysql::mariadb();
    let check = |url: String, sql: &dyn Fn(&str) -> String| {
        let node = Node::run(&config(&url, "[tags.strict]\norder = 'strict'"));
        sql("DROP TABLE nextid_members");
        node.expect("TAG CREATE seq: kind family => -UNSAFE …`nextid upgrade` makes it…");
        node.tool(&["upgrade"]).unwrap();
        // A store that never had the table would not take the new one for a restore.
        node.tool(&["repair", "--skip", "0"]).unwrap();
        node.expect("TAG CREATE seq: kind family => OK\nINCR seq:1 => 1");
        sql("DROP TABLE nextid_members");
        node.tool(&["upgrade"]).unwrap();
        node.expect("INCR seq:1 => -UNSAFE …nextid_members…\nINCR strict => 1");
    };
    check(postgres.url(), &|sql| postgres.sql(sql));
    check(mariadb.url(), &|sql| mariadb.sql(sql));
}

#[test]
#[ignore = "needs MariaDB and MySQL"]
fn a_row_of_leafs_is_no_member_whatever_its_table_can_hold() {
    for flavor in [Flavor::Mariadb, Flavor::Mysql] {
        let database = Mysql::new(flavor);
        database.sql(
            "CREATE TABLE leaf_alloc (biz_tag varchar(128) PRIMARY KEY, max_id bigint, step int)
            DEFAULT CHARSET = latin1",
        );
        let node = Node::run(&config(&database.url(), "[tags.'seq:']\nkind = 'family'"));
        database.sql("INSERT INTO leaf_alloc VALUES ('seq:a', 5001, 10), ('seq:b', 7001, 10)");
        node.expect(
            r#"INCR seq:a => 5001
            INCR seq:A => 1
            INCR seq:😀 => 1
            MGET seq:😀 seq:订 seq:b => ["1", nil, "7000"]"#,
        );
        assert_eq!(database.sql("SELECT COUNT(*) FROM leaf_alloc WHERE biz_tag LIKE 'seq%'"), "2");
        database.sql("INSERT INTO leaf_alloc VALUES ('seq:late', 1, 10)");
        database.sql("INSERT INTO nextid_members VALUES ('seq:', 'late', 100)");
        node.expect("INCR seq:late => -UNSAFE …in use as a member…");
        for tool in
            [&["repair", "--skip", "10"][..], &["migrate", "--from", "default", "--to", "new"]]
        {
            assert!(node.tool(tool).unwrap_err().contains("delete its row from Leaf's table"));
        }
    }
}
