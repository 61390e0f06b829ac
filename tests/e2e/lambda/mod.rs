//! The worker as a Lambda function.

mod fixture;
mod invocations;
mod redrive_scenario;
mod runtime;
