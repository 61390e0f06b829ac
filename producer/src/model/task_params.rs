//! The conversion, validation and comparison of a task's parameters.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value as Json;
use shared::error::{ValidationError, format_suggestion};
use shared::protocol::message::Message;

use super::run_id::unique_run_id;
use super::task::Task;
use super::watermark::WatermarksByScope;
use crate::template::{Param, ParamType, Params};

/// The content of a `params` table.
#[derive(Debug, Clone, Default)]
pub struct ParamDefinitions {
    pub types: BTreeMap<String, ParamType>,
    /// The keys are a subset of those of `types`.
    pub defaults: Params,
}

impl ParamDefinitions {
    /// Copies the definition of each of `names` from `project`, unless `self` has its own.
    pub fn inherit<'a>(&mut self, project: &Self, names: impl IntoIterator<Item = &'a String>) {
        for (name, param_type) in names.into_iter().filter_map(|name| project.types.get_key_value(name)) {
            if !self.types.contains_key(name) {
                self.types.insert(name.clone(), *param_type);
                self.defaults.extend(project.defaults.get(name).map(|default| (name.clone(), default.clone())));
            }
        }
    }
}

/// Rejects each parameter that none of `tasks` accepts, since its name is probably misspelled, and each value that does
/// not fit the parameter's type in one of `tasks`, or in a task that would inherit it.
pub fn validate_params(tasks: &[&Task], params: &Params) -> Result<(), ValidationError> {
    let iter_accepted = || tasks.iter().flat_map(|task| &task.accepted_params).map(String::as_str);
    ValidationError::ensure_none(params.iter().filter_map(|(name, param)| {
        if !iter_accepted().any(|accepted| accepted == name) {
            let task_keys = tasks.iter().map(|task| &task.key).format(", ");
            let suggestion = format_suggestion(name, iter_accepted());
            return Some(ValidationError(format!("`{name}` is not a parameter of {task_keys}{suggestion}")));
        }
        let mut types =
            tasks.iter().flat_map(|task| &task.accepted_param_types).filter(|(accepted, _)| accepted == name);
        types.find_map(|(_, param_type)| coerce_param(name, param, Some(param_type)).err())
    }))
}

fn coerce_param(name: &str, param: &Param, param_type: Option<&ParamType>) -> Result<Param, ValidationError> {
    let coerced = param_type.map_or_else(|| Ok(param.clone()), |param_type| param.coerce_to(*param_type));
    coerced.map_err(|error| ValidationError(format!("the parameter `{name}`: {error}")))
}

impl Task {
    /// Renders a message with a unique id, for a run that is not recorded in the store.
    pub fn render_standalone_message(
        &self,
        raw_time: Option<&str>,
        overrides: &Params,
        now: Timestamp,
    ) -> Result<Message, ValidationError> {
        validate_params(&[self], overrides)?;
        let scheduled_for = self.resolve_instant(raw_time, now)?;
        self.render_message(unique_run_id(&self.key, scheduled_for), scheduled_for, overrides, now)
    }

    /// Converts each of `params` that has a type in this task to that type.
    pub fn coerce_params(&self, params: &Params) -> Result<Params, ValidationError> {
        let coerce_entry = |(name, param): (&String, &Param)| {
            Ok((name.clone(), coerce_param(name, param, self.param_types.get(name))?))
        };
        params.iter().map(coerce_entry).collect()
    }

    /// Returns a key that two runs share if their `params` have equal values, however these were written. The key is
    /// empty if every value equals its default.
    pub fn compute_params_key(&self, params: &Params) -> String {
        let encode_entry = |(name, param): (&String, &Param)| {
            let value = self.normalize_param(name, param);
            let is_default = self.params.get(name).is_some_and(|default| {
                !default.is_template() && self.normalize_param(name, default).value() == value.value()
            });
            (!is_default).then(|| format!("{name}={}", value.value().encode_exact()))
        };
        params.iter().filter_map(encode_entry).join(";")
    }

    /// Returns the key in `watermarks` that differs from `scope` at most in how its parameters are written, or else
    /// `scope`. Without this, a change of a parameter's spelling or type would restart an incremental sync.
    pub(crate) fn find_equivalent_watermark_scope(&self, scope: String, watermarks: &WatermarksByScope) -> String {
        if self.param_types.is_empty() || watermarks.get(&scope).is_some() {
            return scope;
        }
        let normalize_scope = |scope: &str| {
            let mut fields: Vec<Json> = serde_json::from_str(scope).ok()?;
            let params: Vec<(String, Json)> = serde_json::from_value(fields.pop()?).ok()?;
            let normalize_entry = |(name, json): (String, Json)| {
                let value = self.normalize_param(&name, &Param::from_json(&json).ok()?).to_json();
                Some((name, value))
            };
            Some((fields, params.into_iter().map(normalize_entry).collect::<Option<Vec<_>>>()?))
        };
        let normalized = normalize_scope(&scope);
        watermarks
            .0
            .iter()
            .map(|(key, _)| key)
            .find(|key| normalized.is_some() && normalize_scope(key) == normalized)
            .cloned()
            .unwrap_or(scope)
    }

    /// Converts those of `params` that fit their type, for storing them in a run.
    pub(crate) fn normalize_params(&self, mut params: Params) -> Params {
        params.iter_mut().for_each(|(name, param)| *param = self.normalize_param(name, param));
        params
    }

    /// Returns `param` unchanged if it does not fit its type, which may have been edited since the run was stored.
    pub(super) fn normalize_param(&self, name: &str, param: &Param) -> Param {
        coerce_param(name, param, self.param_types.get(name)).unwrap_or_else(|_| param.clone())
    }
}
