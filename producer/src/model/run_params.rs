//! Compares the parameters of runs.

use serde_json::Value;

use super::task::Task;
use crate::template::Params;

impl Task {
    /// Returns the value that the parameter `name` has in a run with `overrides`, converted to its type.
    pub(crate) fn get_param_value(&self, name: &str, overrides: &Params) -> Option<Value> {
        Some(self.normalize_param(name, overrides.get(name).or(self.params.get(name))?).to_json())
    }
}
