//! Subcommands that need no running scheduler.

mod aws_profiles;
mod check;
mod dead_letters;
mod enqueue;
mod params;
mod quickstart;
mod render;
