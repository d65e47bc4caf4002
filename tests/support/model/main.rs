//! The scripted model as a program: prints its address, and serves until standard input closes.

#![allow(dead_code, clippy::unwrap_used)]

#[path = "mod.rs"]
mod model;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let model = model::Model::start().await;
    println!("{}", model.url);
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await.unwrap();
}
