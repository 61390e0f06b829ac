//! The wall clock. Other modules call [`now`] or take the time as an argument, and never read the system time directly.

pub fn now() -> jiff::Timestamp {
    jiff::Timestamp::now()
}
