//! The Terraform module, applied against moto.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Child, Database, Output, Project, Server, wait_until};

use super::get_tool_path;
use super::iam::{IamProxy, extract_queue_name};
use crate::support::create_project;

/// An empty zip file, which is enough because moto does not read the package.
const EMPTY_ZIP: &[u8] = b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// A copy of the Terraform module, with a private moto server.
struct TerraformModule {
    project: Project,
    moto: Server,
}

impl TerraformModule {
    fn new() -> Self {
        let (project, moto) = (Project::empty(get_tool_path("tofu")), Server::start("moto"));
        for file in glob::glob(&format!("{}/infra/terraform/*.tf", testkit::repository_root().display())).unwrap() {
            let file = file.unwrap();
            std::fs::copy(&file, project.path().join(file.file_name().unwrap())).unwrap();
        }
        // The installed provider is used in place, so nothing is downloaded and `init` is not needed.
        let providers = format!("{}/plugins/*/hashicorp/aws/*/*", testkit::conda_prefix("deployment").display());
        let provider = glob::glob(&providers).unwrap().next().unwrap().unwrap();
        project
            .write_file(
                "tofurc",
                format!("provider_installation {{\n dev_overrides {{ \"hashicorp/aws\" = {provider:?} }}\n}}"),
            )
            .write_file("worker.zip", EMPTY_ZIP)
            .env("TF_CLI_CONFIG_FILE", "tofurc")
            .env("AWS_ENDPOINT_URL", moto.url());
        Self { project, moto }
    }

    fn run_tofu(&self, args: &[&str]) -> Output {
        Child::spawn(self.project.build_command(args).arg("-no-color"), b"").wait_with_timeout(Duration::from_secs(900))
    }

    fn apply(&self, variables: &Value) -> TerraformState {
        self.project.write_file("terraform.tfvars.json", variables.to_string());
        // The provider polls each new queue for 30 seconds, so all queues are created in parallel.
        self.run_tofu(&["apply", "-auto-approve", "-input=false", "-parallelism=30"]).assert_success();
        TerraformState(
            serde_json::from_slice(&std::fs::read(self.project.path().join("terraform.tfstate")).unwrap()).unwrap(),
        )
    }
}

/// The resources as the provider read them from moto.
struct TerraformState(Value);

impl TerraformState {
    fn list_resources(&self, resource_type: &str) -> Vec<&Value> {
        let resources =
            self.0["resources"].as_array().unwrap().iter().filter(|resource| resource["type"] == resource_type);
        resources
            .flat_map(|resource| resource["instances"].as_array().unwrap())
            .map(|instance| &instance["attributes"])
            .collect()
    }
}

/// Dead-letters and redrives one run and enqueues another, with each process under its own IAM policy.
async fn check_policies_are_sufficient(moto: &Server, state: &TerraformState) {
    let policies = state.list_resources("aws_iam_policy").into_iter().map(|policy| {
        let role = policy["name"].as_str().unwrap().split('-').nth(1).unwrap();
        (role.to_owned(), serde_json::from_str(policy["policy"].as_str().unwrap()).unwrap())
    });
    let iam_proxy = IamProxy::start(moto.url(), policies.collect()).await;
    let database = Database::sqlite();
    let project = create_project(&format!(
        r#"
        name = "shop"
        broker = "sqs://"
        datasources.db.url = "{}"
        tasks.load = {{ datasource = "db", sql = "insert into t values (1)", queue = "heavy" }}
        "#,
        database.url()
    ));
    project.env("AWS_ENDPOINT_URL", &iam_proxy.url);
    let use_policy = |policy| project.env("AWS_ACCESS_KEY_ID", policy);
    let mut scheduler =
        use_policy("scheduler").spawn(&["scheduler", "--listen", &format!("127.0.0.1:{}", testkit::find_free_port())]);
    let mut wait_for_state = |task, state| {
        wait_until(&format!("{task} is {state}"), || {
            assert!(scheduler.is_running());
            assert_eq!(iam_proxy.list_denied(), [""; 0]);
            project.run(&["runs", "--task", task, "--state", state, "--json"]).assert_success().parse_json_lines().len()
                == 1
        });
    };

    let mut worker = use_policy("worker").spawn(&["worker", "--queue", "heavy"]);
    use_policy("scheduler").run(&["trigger", "load"]).assert_success();
    wait_for_state("load", "dead");
    database.execute("create table t (n int)");
    assert_eq!(use_policy("scheduler").run(&["dlq", "list", "--json"]).assert_success().parse_json_lines().len(), 1);
    use_policy("scheduler").run(&["dlq", "redrive", "--all"]).assert_success();
    wait_for_state("load", "succeeded");
    worker.terminate().assert_success();

    let message = json!({"id": "external", "task": "external", "datasource": "db", "sql": "insert into t values (3)"});
    use_policy("publisher").run_with_input(&["enqueue"], message.to_string()).assert_success();
    use_policy("worker").run(&["worker", "--until-idle"]).assert_success();
    assert_eq!(database.count_rows("t"), 2);
    assert_eq!(iam_proxy.list_denied(), [""; 0]);

    use_policy("publisher").run(&["dlq", "list"]).assert_exit_code(1);
    assert!(iam_proxy.list_denied().iter().any(|call| call.starts_with("publisher") && call.ends_with("shop-dead")));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs OpenTofu and moto"]
async fn the_module_creates_queues_sufficient_policies_and_a_function() {
    let module = TerraformModule::new();
    module.run_tofu(&["fmt", "-check", "-diff"]).assert_success();
    module.run_tofu(&["validate"]).assert_success();

    let without_function = module.apply(&json!({"name": "shop", "lanes": ["heavy"]}));
    assert_eq!(
        Vec::from_iter(
            without_function.list_resources("aws_sqs_queue").iter().map(|queue| extract_queue_name(&queue["arn"]))
        ),
        ["cancels", "dead", "reports", "work", "work-heavy", "work-heavy-suspects", "work-suspects"]
            .map(|queue| format!("shop-{queue}"))
    );
    assert_eq!(without_function.list_resources("aws_lambda_function").len(), 0);
    check_policies_are_sufficient(&module.moto, &without_function).await;

    // Nothing may be sent to the queues after this point: moto would try to run the function in Docker.
    let function = json!({"package": "worker.zip", "timeout": 120, "vpc": {"subnet_ids": ["subnet-1"], "security_group_ids": ["sg-1"]}});
    let with_function = module.apply(&json!({"name": "shop", "lanes": ["heavy"], "function": function}));
    let mappings = with_function.list_resources("aws_lambda_event_source_mapping");
    assert_eq!(
        Vec::from_iter(
            mappings
                .iter()
                .map(|mapping| (extract_queue_name(&mapping["event_source_arn"]), mapping["batch_size"].as_u64()))
        ),
        [("shop-work", Some(10)), ("shop-work-suspects", Some(1))]
    );
    for mapping in mappings {
        assert_eq!(mapping["function_response_types"], json!(["ReportBatchItemFailures"]));
        let queue = with_function
            .list_resources("aws_sqs_queue")
            .into_iter()
            .find(|queue| queue["arn"] == mapping["event_source_arn"]);
        assert_eq!(queue.unwrap()["visibility_timeout_seconds"], 6 * 120);
    }
}
