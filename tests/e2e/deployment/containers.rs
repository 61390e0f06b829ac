//! The compose file and the Kubernetes manifests.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;
use testkit::{Child, Database, Output, find_free_port, unique_name, wait_until_async};

use super::{get_tool_path, run_in_repository};
use crate::support::create_project;

const SECRETS: [(&str, &str); 3] =
    [("POSTGRES_PASSWORD", "for-postgres"), ("RABBITMQ_PASSWORD", "for-rabbitmq"), ("SQLSTAMP_TOKEN", TOKEN)];
const TOKEN: &str = "0123456789abcdef0123456789abcdef0123456789abcdef";

fn run_compose_config(secrets: &[(&str, &str)]) -> Output {
    let mut compose = Command::new(get_tool_path("docker-compose"));
    compose.env_clear().envs(secrets.iter().copied());
    compose.args(["--file", "infra/compose/compose.yaml", "--env-file", "/dev/null", "config", "--format", "json"]);
    run_in_repository(&mut compose, "")
}

fn run_kustomize() -> String {
    run_in_repository(Command::new(get_tool_path("kustomize")).args(["build", "infra/kubernetes"]), "")
        .assert_success()
        .stdout
}

fn validate_manifests(manifests: &str) -> Output {
    run_in_repository(Command::new(testkit::python_path()).arg("tests/e2e/deployment/manifests.py"), manifests)
}

fn find_manifest<'a>(manifests: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let manifest = manifests.iter().find(|manifest| manifest["kind"] == kind && manifest["metadata"]["name"] == name);
    manifest.unwrap_or_else(|| panic!("no {kind} is named {name}"))
}

#[test]
#[ignore = "needs docker-compose"]
fn compose_has_no_default_secret_and_publishes_ports_only_on_loopback() {
    for (missing_secret, _) in SECRETS {
        let rejected =
            run_compose_config(&Vec::from_iter(SECRETS.into_iter().filter(|(name, _)| *name != missing_secret)));
        assert!(rejected.code != 0 && rejected.stderr.contains(missing_secret), "{rejected:?}");
    }
    let config: Value = serde_json::from_str(&run_compose_config(&SECRETS).assert_success().stdout).unwrap();
    let ports = config["services"].as_object().unwrap().values().filter_map(|service| service["ports"].as_array());
    assert_eq!(Vec::from_iter(ports.flatten().map(|port| &port["host_ip"])), ["127.0.0.1"]);
}

#[test]
#[ignore = "needs kustomize and Python's validators"]
fn the_manifests_match_their_schemas_and_refer_to_each_other() {
    let text = run_kustomize();
    let manifests = validate_manifests(&text).assert_success().parse_json_lines();

    let scaler = &find_manifest(&manifests, "ScaledObject", "sqlstamp-worker")["spec"];
    let workers = find_manifest(&manifests, "Deployment", scaler["scaleTargetRef"]["name"].as_str().unwrap());
    assert_eq!(workers["spec"]["replicas"], Value::Null, "each apply would undo the autoscaler");
    let authentication = find_manifest(
        &manifests,
        "TriggerAuthentication",
        scaler["triggers"][0]["authenticationRef"]["name"].as_str().unwrap(),
    );
    let secrets = &workers["spec"]["template"]["spec"]["containers"][0]["envFrom"];
    assert_eq!(authentication["spec"]["secretTargetRef"][0]["name"], secrets[0]["secretRef"]["name"]);

    for key in ["livenessProbe", "maxReplicaCount"] {
        let rejected = validate_manifests(&text.replace(key, "misspelt")).assert_exit_code(1);
        assert!(rejected.stderr.contains("misspelt"), "{}", rejected.stderr);
    }
}

/// A container's arguments and the names of its variables.
struct Container {
    args: Value,
    variables: Vec<String>,
}

/// Runs a deployment's settings and commands as plain processes, each with only its container's variables. Returns the
/// warehouse database after one run of `heartbeat`.
async fn run_as_processes(settings: &str, scheduler: Container, worker: Container) -> Database {
    let (store, warehouse, broker) = (Database::postgres(), Database::postgres(), testkit::get_server_url("rabbitmq4"));
    let project =
        create_project(&settings.replace("name = \"sqlstamp\"", &format!("name = {:?}", unique_name("deployed"))));
    let values = BTreeMap::from([
        ("BROKER_URL", broker.as_str()),
        ("STORE_URL", store.url()),
        ("WAREHOUSE_URL", warehouse.url()),
        ("SQLSTAMP_TOKEN", TOKEN),
    ]);
    let spawn_process = |container: &Container, args: &[&str]| {
        let variables = container.variables.iter().map(|name| (name, values[name.as_str()]));
        Child::spawn(project.build_command(args).envs(variables), b"")
    };

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut processes = Vec::new();
    for container in [&scheduler, &worker] {
        let address = format!("127.0.0.1:{}", find_free_port());
        let args = container.args.as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let mut process = spawn_process(
            container,
            &Vec::from_iter(args.map(|arg| if arg == "0.0.0.0:8080" { &address } else { arg })),
        );
        for probe in ["healthz", "readyz"] {
            wait_until_async(probe, async || {
                assert!(process.is_running());
                let response = client.get(format!("http://{address}/{probe}")).send().await;
                response.is_ok_and(|response| response.status().is_success())
            })
            .await;
        }
        processes.push(process);
    }
    spawn_process(&scheduler, &["trigger", "heartbeat", "--at", "2020-08-31 09:05", "--wait"]).wait().assert_success();
    for process in &mut processes {
        process.terminate().assert_success();
    }
    assert_eq!(std::fs::read_dir(project.path()).unwrap().count(), 1, "a container's files are read-only");
    warehouse
}

#[tokio::test]
#[ignore = "needs docker-compose, RabbitMQ and PostgreSQL"]
async fn the_compose_services_run_their_task() {
    let config: Value = serde_json::from_str(&run_compose_config(&SECRETS).assert_success().stdout).unwrap();
    let [scheduler, worker] = ["scheduler", "worker"].map(|name| &config["services"][name]).map(|service| Container {
        args: service["command"].clone(),
        variables: service["environment"].as_object().unwrap().keys().cloned().collect(),
    });
    let settings = std::fs::read_to_string(config["services"]["worker"]["volumes"][0]["source"].as_str().unwrap());
    let warehouse = run_as_processes(&settings.unwrap(), scheduler, worker).await;
    assert_eq!(warehouse.count_rows("heartbeats where minute = '2020-08-31 09:05Z'"), 1);
}

#[tokio::test]
#[ignore = "needs kustomize, RabbitMQ and PostgreSQL"]
async fn the_kubernetes_pods_run_their_task() {
    let manifests = validate_manifests(&run_kustomize()).assert_success().parse_json_lines();
    // As docs/deploying.md creates them.
    let secrets = BTreeMap::from([
        ("sqlstamp-broker", vec!["BROKER_URL"]),
        ("sqlstamp-scheduler", vec!["STORE_URL", "SQLSTAMP_TOKEN"]),
        ("sqlstamp-worker", vec!["WAREHOUSE_URL"]),
    ]);
    let get_pod_spec = |name| &find_manifest(&manifests, "Deployment", name)["spec"]["template"]["spec"];
    let [scheduler, worker] = ["sqlstamp-scheduler", "sqlstamp-worker"].map(|name| {
        let container = &get_pod_spec(name)["containers"][0];
        let sources = container["envFrom"].as_array().unwrap().iter();
        let variables = sources.flat_map(|source| &secrets[source["secretRef"]["name"].as_str().unwrap()]);
        Container { args: container["args"].clone(), variables: variables.map(ToString::to_string).collect() }
    });
    let settings = find_manifest(
        &manifests,
        "ConfigMap",
        get_pod_spec("sqlstamp-worker")["volumes"][0]["configMap"]["name"].as_str().unwrap(),
    );
    run_as_processes(settings["data"]["sqlstamp.toml"].as_str().unwrap(), scheduler, worker).await;
}
