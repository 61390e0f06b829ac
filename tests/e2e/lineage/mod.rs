//! `lineage`, and the features that use lineage.

mod scripts;
mod tasks;
