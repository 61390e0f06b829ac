//! Describes what tasks wait for, below the tables of `check` and `tasks`.

use anyhow::Result;

use super::stdout::print_line;

/// Prints a line for each description of each task, after an empty line. Prints nothing if there are none.
pub fn print_dependencies<'a>(tasks: impl Iterator<Item = (&'a str, &'a [String])>) -> Result<()> {
    let lines = tasks.flat_map(|(key, descriptions)| descriptions.iter().map(move |description| (key, description)));
    for (index, (key, description)) in lines.enumerate() {
        print_line(format_args!("{}`{key}` waits for {description}.", if index == 0 { "\n" } else { "" }))?;
    }
    Ok(())
}
