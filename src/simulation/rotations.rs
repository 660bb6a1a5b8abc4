//! Replacing a token key, on several nodes and under faults.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::Mutex;

use super::machine::{make_unreliable, play_seeds, runtime};
use super::*;
use crate::common::secret::Secret;

const KEYS: u8 = 8;
const AES: &str = "token aes token_key k0";

fn with_keys(mut setup: Setup) -> Setup {
    let key = |n| TokenKey::parse(&Secret::new(format!("{n:064}"))).unwrap();
    setup.options.declared.keys = (0..KEYS).map(|n| (format!("k{n}"), key(n))).collect();
    setup
}

async fn rotate(node: &Node, key: &str, boundary: Boundary) -> Result<(), Refusal> {
    Ok(node.registry.rotate("t", key, boundary).await?)
}

/// As `NEXTID t WITHTOKEN`.
async fn draw(node: &Node) -> Result<(u64, Vec<u8>), Refusal> {
    let id = node.draw("t", DrawRequest::UpTo(1)).await?[0];
    Ok((id, node.registry.open("t").await?.tag.state().codec("t")?.encode(id).to_vec()))
}

async fn encode(node: &Node, id: u64) -> Result<Vec<u8>, Refusal> {
    let tag = node.registry.open("t").await?.tag;
    Ok(node.registry.token(&tag, |state| state.to_token("t", id)).await?.into_bytes())
}

async fn decode(node: &Node, token: &[u8]) -> Result<u64, Refusal> {
    let tag = node.registry.open("t").await?.tag;
    Ok(node.registry.token(&tag, |state| state.id_of_token("t", token)).await?)
}

#[derive(Default)]
struct Issued {
    tokens: Mutex<BTreeMap<u64, Vec<u8>>>,
    is_calm: AtomicBool,
}

/// Draws, and asks for the tokens and IDs of what any node has drawn.
async fn client(node: Arc<Node>, issued: Arc<Issued>, mut random: Rng) {
    while !issued.is_calm.load(Relaxed) {
        let known =
            issued.tokens.lock().iter().nth_back(random.usize(..8)).map(|(a, b)| (*a, b.clone()));
        let outcome = match (random.u8(..4), known) {
            (0, Some((id, token))) => encode(&node, id).await.map(|found| assert_eq!(found, token)),
            (1, Some((id, token))) => {
                decode(&node, &token).await.map(|found| assert_eq!(found, id))
            }
            _ => draw(&node)
                .await
                .map(|(id, token)| assert!(issued.tokens.lock().insert(id, token).is_none())),
        };
        assert!(
            outcome.as_ref().err().is_none_or(|refusal| refusal.code == Code::Loading),
            "{outcome:?}"
        );
        pass_ms(random.u64(..40)).await;
    }
}

async fn play(seed: u64) -> Vec<Vec<u64>> {
    let mut random = Rng::with_seed(seed);
    let issued = Arc::new(Issued::default());
    let (setup, settings) = match seed % 4 {
        0 => (Setup::shared(), "step 1 max_step 3"),
        1 => (Setup::striped(), "step 1 max_step 3"),
        2 => (Setup::shared(), "order strict"),
        _ => (Setup::striped(), "kind snowflake reserve_for 200ms max_borrow 10ms"),
    };
    let setup = with_keys(setup);
    let mut nodes = Vec::new();
    let mut clients = JoinSet::new();
    for index in 0..3 {
        nodes.push(Arc::new(setup.try_start(index).await.unwrap()));
    }
    nodes[0].create("t", &format!("{AES} {settings}")).await.unwrap();
    for node in &nodes {
        for link in &node.links {
            let issued = issued.clone();
            make_unreliable(link, random.fork(), move || issued.is_calm.load(Relaxed));
        }
        for _ in 0..2 {
            clients.spawn(client(node.clone(), issued.clone(), random.fork()));
        }
    }
    for key in 1..KEYS - 1 {
        pass_ms(random.u64(..1500)).await;
        // Giving up midway stands for a crash of the node that was asked.
        let key = format!("k{key}");
        let patience = Duration::from_millis(random.u64(..400));
        let node = &nodes[random.usize(..3)];
        drop(tokio::time::timeout(patience, rotate(node, &key, Boundary::Next)).await);
        setup.memory().deliver_delayed();
    }
    issued.is_calm.store(true, Relaxed);
    clients.join_all().await;
    // A listing that hangs is given up to two minutes.
    pass_ms(130_000).await;
    rotate(&nodes[0], "k7", Boundary::Next).await.unwrap();
    let late = setup.start().await;
    let tokens = issued.tokens.lock().clone();
    for (id, token) in &tokens {
        assert_eq!(&encode(&late, *id).await.unwrap(), token, "{id}");
        assert_eq!(decode(&late, token).await, Ok(*id));
    }
    for node in &nodes {
        draw(node).await.unwrap();
    }
    vec![tokens.into_keys().collect()]
}

#[test]
fn no_id_ever_has_two_tokens() {
    play_seeds("no_id_ever_has_two_tokens", |seed| runtime().block_on(play(seed)));
}

#[tokio::test(start_paused = true)]
async fn no_boundary_is_set_while_a_stripe_can_still_reserve() {
    let both = with_keys(Setup::striped());
    let slow = both.start().await;
    slow.create("t", &format!("{AES} step 1 max_step 1")).await.unwrap();
    let busy = Setup { stores: vec![both.stores[1].clone()], ..both.clone() }.start().await;
    // As after a crash between the writes to the two stores.
    let fingerprint = both.options.declared.keys["k1"].fingerprint();
    let pending =
        format!(r#"{{"key":"k1","fingerprint":"{fingerprint}","from":0,"pending":true}}"#);
    both.edit_definition("t", |json| {
        json.replace(
            r#""version":1"#,
            &format!(r#""version":2,"rotations":{{"list":[{pending}]}}"#),
        )
    });
    slow.set_fate(0, Fate::Slow(Duration::from_millis(100)));
    let draws = async {
        let mut pairs = Vec::new();
        for _ in 0..200 {
            if let Ok(pair) = draw(&busy).await {
                pairs.push(pair);
            }
            pass_ms(10).await;
        }
        pairs
    };
    let (pairs, rotated) = tokio::join!(draws, rotate(&slow, "k1", Boundary::Next));
    assert!(rotated.is_ok() && pairs.len() > 100);
    for (id, token) in pairs {
        assert_eq!(encode(&slow, id).await.unwrap(), token, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_cut_off_answers_only_for_ids_whose_key_it_is_sure_of() {
    let setup = with_keys(Setup::shared());
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("t", AES).await.unwrap();
    let (old, old_token) = draw(&b).await.unwrap();
    let forged = encode(&b, setup.mark("t", Slot::Segment)).await.unwrap();
    b.set_fate(0, Fate::Fails);
    rotate(&a, "k1", Boundary::Next).await.unwrap();
    let (new, new_token) = draw(&a).await.unwrap();

    assert_eq!(encode(&b, old).await.unwrap(), old_token);
    assert_eq!(decode(&b, &old_token).await, Ok(old));
    assert_eq!(encode(&b, new).await.unwrap_err().code, Code::Loading);
    assert_eq!(decode(&b, &new_token).await.unwrap_err().code, Code::Loading);
    assert_eq!(decode(&b, &forged).await.unwrap_err().code, Code::Loading);
    b.set_fate(0, Fate::Works);
    pass_ms(5000).await;
    assert_eq!(decode(&b, &new_token).await, Ok(new));
    assert_eq!(decode(&b, &forged).await.unwrap_err().code, Code::BadToken);
}

#[tokio::test(start_paused = true)]
async fn nodes_with_one_stripe_each_need_a_named_boundary() {
    let both = with_keys(Setup::striped());
    let only = |index: usize| Setup { stores: vec![both.stores[index].clone()], ..both.clone() };
    let (a, b) = (only(0).start().await, only(1).start().await);
    for node in [&a, &b] {
        node.create("t", AES).await.unwrap();
        let (id, token) = draw(node).await.unwrap();
        assert!(rotate(node, "k1", Boundary::Next).await.unwrap_err().message.contains("FROM"));
        assert_eq!(rotate(node, "k1", Boundary::At(id)).await.unwrap_err().code, Code::Unsafe);
        rotate(node, "k1", Boundary::At(10_000_000)).await.unwrap();
        assert_eq!((encode(node, id).await.unwrap(), node.id("t").await), (token, id + 1));
    }
    a.advance("t", 10_000_000).await.unwrap();
    let (id, token) = draw(&a).await.unwrap();
    assert_eq!(decode(&b, &token).await, Ok(id));
}

#[tokio::test(start_paused = true)]
async fn a_rotation_that_the_store_loses_comes_back() {
    let setup = with_keys(Setup::shared());
    let node = setup.start().await;
    node.create("t", AES).await.unwrap();
    draw(&node).await.unwrap();
    let backup = setup.snapshot();
    rotate(&node, "k1", Boundary::Next).await.unwrap();
    let (from, token) = draw(&node).await.unwrap();

    // A node that knows it writes it again.
    setup.put_back(backup.clone());
    pass_ms(2000).await;
    node.skip("*", 1_000_000).await.unwrap();
    pass_ms(2000).await;
    assert_eq!(decode(&setup.start().await, &token).await, Ok(from));

    // With no such node, an admin must.
    drop(node);
    setup.put_back(backup);
    let node = setup.start().await;
    node.advance("t", 1_000_000).await.unwrap();
    assert_eq!(decode(&node, &token).await.unwrap_err().code, Code::BadToken);
    // The plain command is the wrong one here, and can be corrected.
    let other = setup.start().await;
    rotate(&node, "k1", Boundary::Next).await.unwrap();
    assert_eq!(decode(&other, &token).await.unwrap_err().code, Code::BadToken);
    rotate(&node, "k1", Boundary::Forced(from)).await.unwrap();
    for node in [&node, &other] {
        assert_eq!(decode(node, &token).await, Ok(from));
    }
}

#[tokio::test(start_paused = true)]
async fn ids_that_were_issued_while_a_rotation_was_lost_keep_their_tokens() {
    for settings in ["", "order strict", "kind snowflake reserve_for 1s"] {
        let setup = with_keys(replicated(Some(SKIP)));
        let knows = setup.start().await;
        knows.create("t", &format!("{AES} {settings}")).await.unwrap();
        let mut pairs = vec![draw(&knows).await.unwrap()];
        let replica = setup.snapshot();
        rotate(&knows, "k1", Boundary::Next).await.unwrap();
        pass_ms(3000).await;
        pairs.push(draw(&knows).await.unwrap());

        knows.set_fate(0, Fate::Fails);
        promote(&setup, replica, "second");
        let late = setup.start().await;
        pairs.push(draw(&late).await.unwrap());
        knows.set_fate(0, Fate::Works);
        pass_ms(20_000).await;
        pairs.extend([draw(&late).await.unwrap(), draw(&knows).await.unwrap()]);

        for node in [&knows, &late, &setup.start().await] {
            for (id, token) in &pairs {
                assert_eq!(&encode(node, *id).await.unwrap(), token, "{settings}: {id}");
                assert_eq!(decode(node, token).await, Ok(*id));
            }
            let state = node.registry.open("t").await.unwrap().tag.state();
            let rotations = state.rotations().finished();
            assert!(rotations.last().is_some_and(|it| it.key == "k1" && it.from <= pairs[3].0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_in_doubt_gives_no_token_whose_key_it_may_have_lost() {
    let setup = with_keys(replicated(None));
    let away = setup.start().await;
    away.create("t", &format!("order strict {AES}")).await.unwrap();
    draw(&away).await.unwrap();
    let replica = setup.snapshot();
    rotate(&away, "k1", Boundary::Next).await.unwrap();
    let (id, token) = draw(&away).await.unwrap();
    away.set_fate(0, Fate::Fails);
    promote(&setup, replica, "second");

    let node = setup.start().await;
    node.advance("t", id + 1000).await.unwrap();
    assert_eq!(encode(&node, id).await.unwrap_err().code, Code::Loading);
    assert_eq!(decode(&node, &token).await.unwrap_err().code, Code::Loading);
    away.set_fate(0, Fate::Works);
    pass_roll_call().await;
    assert_eq!(encode(&node, id).await.unwrap(), token);
}

#[tokio::test(start_paused = true)]
async fn a_migration_carries_the_keys() {
    let (old, new) = (with_keys(Setup::shared()), with_keys(Setup::shared()));
    let node = old.start().await;
    node.create("t", AES).await.unwrap();
    let first = draw(&node).await.unwrap();
    rotate(&node, "k1", Boundary::Next).await.unwrap();
    let second = draw(&node).await.unwrap();
    migrate(old.store(0), new.store(0), None).await.unwrap();
    let moved = new.start().await;
    for (id, token) in [first, second] {
        assert_eq!(encode(&moved, id).await.unwrap(), token);
    }
    rotate(&moved, "k2", Boundary::Next).await.unwrap();
    let (third, _) = draw(&moved).await.unwrap();
    assert_eq!(encode(&node, third).await.unwrap_err().code, Code::Unsafe);
}
