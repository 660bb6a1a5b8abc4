//! Draws IDs in process: `cargo run --example embed -- /tmp/ids`, or with a store's URL.

use nextid::{Engine, TagOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = std::env::args().nth(1).ok_or("give a directory, or a store's URL")?;
    let engine = Engine::open(&store).await?;

    // Creating a tag again with the same settings is no error, so this can run at every start.
    let order = engine.create("order", TagOptions::new()).await?;
    println!("one order: {}", order.next().await?);
    println!("three more: {:?}", order.next_batch(3).await?.collect::<Vec<_>>());

    // A tag can be cloned into any task or thread.
    let in_task = order.clone();
    println!("from another task: {}", tokio::spawn(async move { in_task.next().await }).await??);

    let message = engine.create("message", TagOptions::snowflake()).await?;
    let id = message.next().await?;
    println!("a snowflake: {id}, which is {:?}", message.decode(id)?);

    // Without this, the IDs in reserve would become a gap.
    Ok(engine.close().await?)
}
