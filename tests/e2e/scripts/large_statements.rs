//! The memory that one very large statement needs.

use testkit::{Child, Database, Project};

use super::fixture::create_script_project;
use crate::support::BINARY;

const MAX_RESIDENT_KILOBYTES: u64 = 300_000;

/// Returns the peak resident memory of `sqlstamp check` in kilobytes.
fn measure_check(project: &Project) -> u64 {
    let measure = "import resource, subprocess, sys\n\
                   subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)\n\
                   print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let mut command = project.build_program_command("python3");
    let output = Child::spawn(command.args(["-c", measure, BINARY, "check"]), b"").wait().assert_success();
    output.stdout.trim().parse().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Python"]
fn check_needs_under_300_megabytes() {
    let build_statement = |start: &str, size: usize, format_row: &dyn Fn(usize) -> String| {
        let mut sql = format!("insert into hits (n, note) {start}");
        let mut rows = (0..).map(format_row);
        while sql.len() < size {
            sql.extend(rows.next());
        }
        sql
    };
    let format_operand = |index| format!(" union all select {index}, 'a' from s");
    for sql in [
        build_statement("select 0, ''", 9_300_000, &format_operand),
        // The largest chain that lineage still traces.
        build_statement("select 0, ''", 280_000, &format_operand),
        build_statement("values (0, '')", 4_900_000, &|index| format!(",({index},'a')")),
    ] {
        let kilobytes = measure_check(&create_script_project(&Database::sqlite(), "", &sql));
        assert!(kilobytes < MAX_RESIDENT_KILOBYTES, "{kilobytes} kB for {} bytes", sql.len());
    }
}
