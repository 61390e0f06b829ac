//! The settings that the worker sends, so that a write is complete and visible when its statement returns.

use shared::sql::Statement;

use crate::driver::TextRow;

type Setting = (&'static str, &'static str);

const SEQUENTIAL_CONSISTENCY: &str = "select_sequential_consistency";
const REQUIRED_SETTINGS: [Setting; 7] = [
    // Deduplication discards a block that equals an earlier one, even if those rows have since been deleted. Where the
    // two `deduplicate_` settings exist, they supersede `insert_deduplicate`.
    ("insert_deduplicate", "0"),
    ("deduplicate_insert", "disable"),
    ("deduplicate_insert_select", "disable"),
    // By default a mutation, and an insert into a Distributed table, return before they have run or failed.
    ("mutations_sync", "2"),
    ("distributed_foreground_insert", "1"),
    ("async_insert", "0"),
    // Behind a load balancer, each request may reach another replica.
    (SEQUENTIAL_CONSISTENCY, "1"),
];

#[derive(Default)]
pub struct SessionSettings {
    /// The required settings that the server has and that the account may change.
    worker_settings: Vec<Setting>,
    /// The subset of `worker_settings` that applies to users' statements.
    script_settings: Vec<Setting>,
    /// The names of the settings that the current script has set.
    overridden_names: Vec<&'static str>,
}

impl SessionSettings {
    /// Builds the query whose rows [`Self::from_rows`] reads. A server rejects a setting that it does not have.
    pub fn build_query() -> String {
        let names = REQUIRED_SETTINGS.map(|(name, _)| name).join("', '");
        format!("SELECT name, value FROM system.settings WHERE name IN ('readonly', 'cloud_mode', '{names}')")
    }

    pub fn from_rows(rows: &[TextRow], is_set_by_url: impl Fn(&str) -> bool) -> Self {
        let get_value = |name: &str| rows.iter().find(|row| row[0].as_deref() == Some(name))?.get(1)?.as_deref();
        let is_needed = |(name, value): &Setting| {
            get_value("readonly") != Some("1") && get_value(name).is_some_and(|current| current != *value)
        };
        let worker_settings: Vec<Setting> = REQUIRED_SETTINGS.into_iter().filter(is_needed).collect();
        // Outside ClickHouse Cloud, sequential consistency can make a query on a replicated table fail.
        let applies_to_scripts = |(name, _): &Setting| {
            !is_set_by_url(name) && (*name != SEQUENTIAL_CONSISTENCY || get_value("cloud_mode") == Some("1"))
        };
        let script_settings = worker_settings.iter().copied().filter(applies_to_scripts).collect();
        Self { worker_settings, script_settings, overridden_names: Vec::new() }
    }

    /// The settings for receipts and staging tables.
    pub fn list_worker_settings(&self) -> Vec<Setting> {
        self.worker_settings.clone()
    }

    pub fn list_script_settings(&self) -> Vec<Setting> {
        self.script_settings.iter().copied().filter(|(name, _)| !self.overridden_names.contains(name)).collect()
    }

    /// Stops sending the settings that the `SET` statement names, because a request's settings outrank the session's.
    pub fn record_overrides(&mut self, statement: &Statement) {
        let names = REQUIRED_SETTINGS.into_iter().map(|(name, _)| name);
        self.overridden_names.extend(names.filter(|name| statement.contains_any(&[name])));
    }

    pub fn clear_overrides(&mut self) {
        self.overridden_names.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_settings(server_settings: &[[&str; 2]]) -> SessionSettings {
        let rows: Vec<TextRow> = server_settings.iter().map(|row| row.map(|text| Some(text.into())).into()).collect();
        SessionSettings::from_rows(&rows, |name| name == "async_insert")
    }

    #[test]
    fn scripts_get_sequential_consistency_only_in_the_cloud_and_keep_the_settings_of_the_url() {
        let server_settings = [["async_insert", "1"], [SEQUENTIAL_CONSISTENCY, "0"], ["cloud_mode", "1"]];
        let cloud = build_settings(&server_settings);
        assert_eq!(cloud.list_worker_settings(), [("async_insert", "0"), (SEQUENTIAL_CONSISTENCY, "1")]);
        assert_eq!(cloud.list_script_settings(), [(SEQUENTIAL_CONSISTENCY, "1")]);
        assert_eq!(build_settings(&server_settings[..2]).list_script_settings(), []);
    }

    #[test]
    fn a_read_only_account_gets_no_settings() {
        assert_eq!(build_settings(&[["insert_deduplicate", "1"], ["readonly", "1"]]).list_worker_settings(), []);
    }
}
