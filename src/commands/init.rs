//! `sqlstamp init`: creates a project from the quickstart example.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use shared::error::ValidationError;

const SETTINGS_TEMPLATE: &str = include_str!("../../examples/quickstart/sqlstamp.toml");
const GITIGNORE_TEMPLATE: &str = ".sqlstamp/\ndemo.db*\n";

#[derive(clap::Args)]
pub struct Args {
    /// Project directory, which is created if it does not exist
    #[arg(value_name = "DIR", default_value = ".")]
    directory: PathBuf,
}

pub fn execute(Args { directory }: Args) -> Result<()> {
    std::fs::create_dir_all(&directory)
        .map_err(|error| ValidationError(format!("cannot create {}: {error}", directory.display())))?;
    let settings_path = directory.join("sqlstamp.toml");
    if !create_file_if_absent(&settings_path, SETTINGS_TEMPLATE)? {
        return Err(ValidationError(format!("{} already exists, and was not modified", settings_path.display())).into());
    }
    create_file_if_absent(&directory.join(".gitignore"), GITIGNORE_TEMPLATE)?;
    let config_option =
        if directory == Path::new(".") { String::new() } else { format!(" -c {}", settings_path.display()) };
    eprintln!("Wrote {}. Start it with: sqlstamp{config_option} up", settings_path.display());
    Ok(())
}

/// Returns false if `path` already exists.
fn create_file_if_absent(path: &Path, content: &str) -> Result<bool> {
    match std::fs::File::create_new(path).and_then(|mut file| file.write_all(content.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true).with_context(|| format!("cannot write {}", path.display())),
    }
}
