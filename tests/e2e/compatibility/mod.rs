//! What a released version stored still opens and works, and its interfaces still hold. Fixtures under `v1/` are
//! never edited; a new format version gets a directory of its own.

pub mod basic;
mod fixtures;
mod formats;
mod interfaces;
mod stored_state;
