//! Loads table schemas for `--schema` and `--connect`, and reads SQL input files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lineage::{Catalog, Dialect, Name};
use producer::lineage::to_lineage_dialect;
use shared::config::{DatasourceType, Settings};
use shared::error::ValidationError;
use shared::text;
use worker::{Executor, TableColumns};

use crate::output::lineage::{print_diagnostics, print_sanitized_warning};

pub const STDIN_PATH: &str = "-";

pub fn format_input_name(path: &Path) -> String {
    if path == STDIN_PATH { "standard input".to_owned() } else { path.display().to_string() }
}

pub fn read_input(path: &Path) -> Result<String, ValidationError> {
    if path == STDIN_PATH {
        text::read_to_string(std::io::stdin(), &format_input_name(path))
    } else {
        text::read_file(path)
    }
}

/// Returns the dialect of `datasource`, or `None` if it is not a SQL database.
pub fn resolve_dialect(settings: &Settings, datasource: &str) -> Result<Option<Dialect>, ValidationError> {
    Ok(match settings.get_datasource(datasource)?.resolve_type(&settings.directory)? {
        DatasourceType::Sql(dialect) => Some(to_lineage_dialect(dialect)),
        _ => None,
    })
}

pub fn load_schema_files(paths: &[PathBuf], dialect: Dialect) -> Result<Catalog, ValidationError> {
    let mut catalog = Catalog::default();
    for path in paths {
        print_diagnostics(&format_input_name(path), &lineage::load_schema(&mut catalog, &read_input(path)?, dialect));
    }
    Ok(catalog)
}

/// Adds the columns of `tables` in `datasource` to `catalog`. A table that cannot be described, such as one that a task
/// has yet to create, causes only a warning.
pub async fn add_datasource_tables(
    catalog: &mut Catalog,
    executor: &Executor,
    datasource: &str,
    dialect: Dialect,
    tables: BTreeSet<&Name>,
) -> Result<()> {
    // A name with a bracket is a table function or contains a macro, so the database cannot describe it.
    for table in tables.into_iter().filter(|table| !table.contains(['(', '{', '['])) {
        match executor.describe_columns(datasource, table).await? {
            TableColumns::Found(columns) => catalog.add_table(dialect, table, columns),
            TableColumns::Rejected(error) => {
                print_sanitized_warning(&format!("the columns of {datasource}:{table} are not known: {error}"));
            }
        }
    }
    Ok(())
}
