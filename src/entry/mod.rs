//! The ways in: Pi calls the `addon`, people run the `cli`, and commands in an agent's shell reach the
//! `server`. Each converts its input and calls the layers below.

pub mod addon;
pub mod cli;
mod server;
