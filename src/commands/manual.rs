//! `sqlstamp manual`: generates man pages from the command-line definition.

use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Output directory, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    output_directory: PathBuf,
}

pub fn execute(Args { output_directory }: Args, definition: clap::Command) -> Result<()> {
    std::fs::create_dir_all(&output_directory)
        .and_then(|()| clap_mangen::generate_to(definition, &output_directory))
        .with_context(|| format!("cannot write to {}", output_directory.display()))
}
