//! The two common Rust clients, on their defaults.

use fred::prelude::*;

use super::Node;

/// A server and its URL, without a password and with one.
fn servers() -> [(Node, String); 2] {
    [("", ""), ("[users.default]\npassword = 's3cret'", ":s3cret@")].map(|(config, credentials)| {
        let node = Node::run(config);
        let url = format!("redis://{credentials}{}", node.address);
        (node, url)
    })
}

#[test]
fn the_redis_crate() -> redis::RedisResult<()> {
    for (_node, url) in servers() {
        let mut connection = redis::Client::open(url)?.get_connection()?;
        let id: u64 = redis::cmd("NEXTID").arg("order").query(&mut connection)?;
        let ids: Vec<u64> = redis::cmd("NEXTIDS").arg("order").arg(3).query(&mut connection)?;
        assert_eq!((id, ids), (1, vec![2, 3, 4]));

        let mut pipeline = redis::pipe();
        pipeline.cmd("NEXTID").arg("order").incr("order", 1);
        assert_eq!(pipeline.query::<(u64, u64)>(&mut connection)?, (5, 6));
        assert_eq!(pipeline.atomic().query::<(u64, u64)>(&mut connection)?, (7, 8));
    }
    Ok(())
}

#[tokio::test]
async fn the_fred_crate() -> Result<(), Error> {
    for (_node, url) in servers() {
        let client = Builder::from_config(Config::from_url(&url)?).build()?;
        client.init().await?;
        let id: u64 = client.custom(fred::cmd!("NEXTID"), vec!["order"]).await?;
        let ids: Vec<u64> = client.custom(fred::cmd!("NEXTIDS"), vec!["order", "3"]).await?;
        assert_eq!((id, ids), (1, vec![2, 3, 4]));

        let pipeline = client.pipeline();
        let () = pipeline.custom(fred::cmd!("NEXTID"), vec!["order"]).await?;
        let () = pipeline.incr("order").await?;
        assert_eq!(pipeline.all::<(u64, u64)>().await?, (5, 6));
        client.quit().await?;
    }
    Ok(())
}
