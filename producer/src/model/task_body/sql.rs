//! `kind = "sql"`: a script for one database.

use shared::sql::Dialect;

use crate::model::sourced_template::SourcedTemplate;

#[derive(Debug, Clone)]
pub struct SqlBody {
    pub dialect: Dialect,
    pub template: SourcedTemplate,
    /// Whether the script needs the message feature `client_syntax`.
    pub(crate) uses_client_syntax: bool,
}
