//! Fault injection through the binary. Each run inserts its own number into a table with no unique key; the invariant
//! check then compares the table with history and the dead letters. `docs/faults.md` describes the suite.

mod broker_failover;
mod brokers;
mod cancellation;
mod connections;
mod external_publisher;
mod failover;
mod failpoints;
mod fixture;
mod invariants;
mod messages;
mod operator;
mod random_faults;
