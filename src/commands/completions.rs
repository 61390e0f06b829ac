//! `sqlstamp completions`: generates a shell completion script from the command-line definition.

use anyhow::Result;

use crate::output::stdout::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// Shell to generate the script for
    shell: clap_complete::Shell,
}

pub fn execute(args: Args, mut definition: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "sqlstamp", &mut script);
    print_line(String::from_utf8(script)?)
}
