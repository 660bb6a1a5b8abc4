mod atomic;
mod auth;
mod clock;
mod command;
mod http;
mod ids;
mod panic;
mod pattern;
mod pem;
mod refusal;
mod resp;
mod secret;
mod segment;
mod server;
mod service;
mod snowflake;
mod stats;
mod store;
mod stripe;
mod tag;
#[cfg(test)]
mod testing;
mod token;

fn main() {}
