//! `examples/shop`, driven by the commands in its README.

use serde_json::{Value, json};
use testkit::{Child, Database, MockHttpServer, Project, Proxy};

use crate::support::{BINARY, create_project};

const README: &str = include_str!("../../../examples/shop/README.md");
const DAILY_SALES_SQL: &str = include_str!("../../../examples/shop/sql/daily_sales.sql");
const SOURCE_DAYS: &str = "select (placed_at at time zone 'Europe/Berlin')::date as day, count(*) as orders, \
                           sum(total) as revenue from orders group by day";

struct Shop {
    database: Database,
    proxy: Proxy,
    webhook: MockHttpServer,
    project: Project,
    /// The project's name, and the key of its Redis hash.
    name: String,
}

/// Returns the code blocks in `language` of the README's section `heading`.
fn list_code_blocks(heading: &str, language: &str) -> Vec<&'static str> {
    let section = README.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

impl Shop {
    fn new() -> Self {
        let (database, webhook, name) = (Database::postgres(), MockHttpServer::start(), testkit::unique_name("shop"));
        let proxy = Proxy::start(&format!("{}?sslmode=disable", database.url()));
        let settings = include_str!("../../../examples/shop/sqlstamp.toml")
            .replace("name = \"shop\"", &format!("name = \"{name}\""))
            .replace("table = \"daily_sales\"", &format!("table = \"{name}\""));
        let project = create_project(&settings);
        project.env("SHOP_URL", proxy.url()).env("WEBHOOK_URL", webhook.url());
        project.env("REDIS_URL", testkit::get_server_url("redis"));
        for file in std::fs::read_dir(testkit::repository_root().join("examples/shop/sql")).unwrap().map(Result::unwrap)
        {
            project.write_file(&format!("sql/{}", file.file_name().display()), std::fs::read(file.path()).unwrap());
        }
        Self { database, proxy, webhook, project, name }
    }

    /// Runs the `sqlstamp` commands in the shell block `index` of the README's section `heading`.
    fn run_readme_commands(&self, heading: &str, index: usize) {
        for arguments in
            list_code_blocks(heading, "sh")[index].lines().filter_map(|line| line.strip_prefix("sqlstamp "))
        {
            let script = format!("exec '{BINARY}' {arguments}");
            let mut process = Child::spawn(self.project.build_program_command("sh").args(["-c", &script]), b"");
            let output = process.wait_with_timeout(std::time::Duration::from_secs(180)).assert_success();
            let is_unexpected = |line: &str| line.contains("warning") && !line.contains("will not be created");
            assert!(!output.stderr.lines().any(is_unexpected), "{arguments}: {}", output.stderr);
        }
    }

    fn take_notices(&self) -> Vec<Value> {
        self.webhook.take_requests().into_iter().map(|request| request.body["text"].clone()).collect()
    }

    fn count_runs(&self, options: &[&str]) -> usize {
        self.project
            .run(&[&["runs", "--json", "--limit", "9999"], options].concat())
            .assert_success()
            .parse_json_lines()
            .len()
    }

    /// Compares the roll-up, the trend and Redis with `orders`, for the days from `first_day` to `last_day`.
    fn assert_matches_source(&self, first_day: &str, last_day: &str) {
        let days = format!("(select * from ({SOURCE_DAYS}) d where day between '{first_day}' and '{last_day}') d");
        let expected_days = self.database.query_rows(&format!("select * from {days} order by day"));
        assert_eq!(self.database.query_rows("select * from daily_sales order by day"), expected_days);
        let trend = format!("select day, sum(revenue) over (order by day rows 6 preceding) from {days} order by day");
        assert_eq!(
            self.database.query_rows("select * from sales_trend order by day"),
            self.database.query_rows(&trend)
        );

        let mut cache = redis::Client::open(testkit::get_server_url("redis")).unwrap().get_connection().unwrap();
        for row in expected_days {
            let cached: String = redis::cmd("HGET").arg(&self.name).arg(&row[0]).query(&mut cache).unwrap();
            let order_count: u64 = row[1].as_ref().unwrap().parse().unwrap();
            let expected = json!({"day": row[0], "orders": order_count, "revenue": row[2]});
            assert_eq!(serde_json::from_str::<Value>(&cached).unwrap(), expected);
        }
        assert_eq!(self.count_runs(&["--stale"]), 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn a_bug_and_late_data_are_each_repaired_by_one_command_without_a_notice() {
    let shop = Shop::new();
    shop.project.write_file("sql/daily_sales.sql", DAILY_SALES_SQL.replace("sum(revenue)", "max(revenue)"));
    shop.run_readme_commands("The first month", 0);
    assert_eq!((shop.take_notices().len(), shop.database.count_rows("daily_sales where revenue = 15")), (31, 31));

    shop.project.write_file("sql/daily_sales.sql", DAILY_SALES_SQL);
    shop.run_readme_commands("A bug in the roll-up", 0);
    shop.assert_matches_source("2025-03-01", "2025-03-31");
    assert_eq!(shop.count_runs(&["--task", "hourly_sales"]), 31 * 24 - 1);

    shop.database.execute(list_code_blocks("Late data", "sql")[0]);
    shop.run_readme_commands("Late data", 0);
    shop.assert_matches_source("2025-03-01", "2025-03-31");
    assert_eq!(shop.database.count_rows("daily_sales where day = '2025-03-26' and revenue = 460"), 1);
    assert_eq!(
        shop.count_runs(&["--task", "sales_trend", "--to", "2025-03-25"]),
        2 * 24,
        "earlier days are not repeated"
    );
    assert_eq!((shop.take_notices().len(), shop.count_runs(&["--task", "tell_office"])), (0, 31));
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn each_day_is_reported_once_through_an_outage_and_a_typo() {
    let shop = Shop::new();
    shop.project.run(&["run", "setup"]).assert_success();
    // Two days, of which the first has 23 hours.
    shop.project
        .run(&["backfill", "hourly_sales", "--from", "2025-03-30 01:00", "--to", "2025-04-01", "--downstream"])
        .assert_success();
    shop.proxy.reject_connections();
    let mut up = shop.project.spawn(&["up", "--until-idle"]);
    up.wait_for_log("will retry");
    shop.proxy.resume();
    up.wait().assert_success();
    assert_eq!(shop.take_notices().len(), 2);

    shop.project.write_file("sql/daily_sales.sql", DAILY_SALES_SQL.replace("sum(revenue)", "sum(revenu)"));
    shop.run_readme_commands("A typo", 0);
    let output = shop.project.run(&["dlq", "show", "daily_sales@2025-04-01T22:00:00Z"]).assert_success();
    assert!(output.stdout.contains("\"revenu\" does not exist") && output.stderr.contains("sqlstamp rerun"));
    assert!(shop.take_notices().is_empty());

    shop.project.write_file("sql/daily_sales.sql", DAILY_SALES_SQL);
    shop.run_readme_commands("A typo", 1);
    assert_eq!(shop.project.run(&["dlq", "list", "--json"]).assert_success().stdout, "");
    assert_eq!(shop.take_notices(), ["Sales for 2025-04-01 are ready"]);
    shop.assert_matches_source("2025-03-30", "2025-04-01");
    assert_eq!(shop.database.count_rows("hourly_sales"), 71);
}
