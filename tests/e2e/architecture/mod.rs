//! The source keeps to the layers of `docs/architecture.md`.

mod imports;
mod rules;
