//! Form inputs for a task's parameters.

use producer::model::Task;
use producer::template::Param;
use shared::config::secret::MASK;
use shared::protocol::secret_mask::is_sensitive_name;

use crate::extract::{FormFields, format_param_field_name};

pub struct ParamField {
    pub param_name: String,
    pub field_name: String,
    pub value: String,
    /// The default, or else the name of the type.
    pub default_value: String,
}

/// Returns an input for each parameter that `task` accepts, filled with its value in `submitted_fields`.
pub fn build_param_fields(task: &Task, submitted_fields: &FormFields) -> Vec<ParamField> {
    task.accepted_params
        .iter()
        .map(|param_name| {
            let field_name = format_param_field_name(param_name);
            let typed_entry = task.accepted_param_types.iter().find(|(name, _)| name == param_name);
            let type_name = typed_entry.map(|(_, param_type)| format!("({param_type})"));
            ParamField {
                param_name: param_name.clone(),
                value: submitted_fields.get_or_empty(&field_name).to_owned(),
                default_value: task
                    .params
                    .get(param_name)
                    .map(|param| format_default_value(param_name, param))
                    .or(type_name)
                    .unwrap_or_default(),
                field_name,
            }
        })
        .collect()
}

fn format_default_value(param_name: &str, param: &Param) -> String {
    match param.to_json() {
        _ if is_sensitive_name(param_name) => MASK.to_owned(),
        serde_json::Value::String(text) => text,
        json => json.to_string(),
    }
}
