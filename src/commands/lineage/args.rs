//! The options of `sqlstamp lineage`.

use std::path::PathBuf;

use clap::ArgGroup;
use lineage::{Dialect, Direction};

use crate::output::lineage::LineageFormat;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("script").multiple(true).args(["file", "dialect", "datasource", "target_table"]))]
#[command(group = ArgGroup::new("project").args(["tasks", "upstream", "downstream"]).conflicts_with("script"))]
pub struct Args {
    /// SQL script or template to analyze; `-` is standard input [default: standard input with --dialect, otherwise all
    /// tasks]
    pub file: Option<PathBuf>,
    /// SQL dialect of the script: postgres, mysql, sqlite, clickhouse, hive or oracle
    #[arg(long)]
    pub dialect: Option<Dialect>,
    /// Datasource that the script runs on, which determines its dialect
    #[arg(long, value_name = "NAME", conflicts_with = "dialect")]
    pub datasource: Option<String>,
    /// Table to treat as the target of a SELECT that writes none
    #[arg(long = "target", value_name = "TABLE")]
    pub target_table: Option<String>,
    /// Analyze only this task; may be repeated
    #[arg(long = "task", value_name = "KEY")]
    pub tasks: Vec<String>,
    /// Print everything upstream of [DATASOURCE:]TABLE[.COLUMN], across all tasks
    #[arg(long, value_name = "NAME", conflicts_with = "layers")]
    upstream: Option<String>,
    /// Print everything downstream of [DATASOURCE:]TABLE[.COLUMN], across all tasks
    #[arg(long, value_name = "NAME", conflicts_with = "layers")]
    downstream: Option<String>,
    /// Read table schemas from the datasources, to resolve `*` and unqualified columns
    #[arg(long)]
    pub connect: bool,
    /// Read table schemas from a file of CREATE TABLE statements; may be repeated
    #[arg(long = "schema", value_name = "FILE")]
    pub schema_files: Vec<PathBuf>,
    /// Include the intermediate edges through CTEs and subqueries
    #[arg(long)]
    pub layers: bool,
    /// Output format
    #[arg(long, value_enum, default_value_t = LineageFormat::Text)]
    pub format: LineageFormat,
}

impl Args {
    pub fn has_script_options(&self) -> bool {
        self.file.is_some() || self.dialect.is_some() || self.datasource.is_some() || self.target_table.is_some()
    }

    /// Returns the node name and direction of `--upstream` or `--downstream`.
    pub fn get_traversal(&self) -> Option<(&str, Direction)> {
        let upstream = self.upstream.as_deref().map(|name| (name, Direction::Upstream));
        upstream.or(self.downstream.as_deref().map(|name| (name, Direction::Downstream)))
    }
}
