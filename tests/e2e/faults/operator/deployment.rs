//! The processes and servers under test, and the faults that can be injected into them.

use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use testkit::{Child, DEFAULT_TIMEOUT, Database, Project, Proxy, get_server_url, unique_name};

use super::command::{Command, Interface};
use super::history::Run;
use super::target::{TASK_SETTINGS, Target};
use crate::faults::fixture::{disable_tls, format_sqs_url};
use crate::support::{LISTENING_LOG_PREFIX, RUNTIME, create_project, spawn_with_failpoint, wait_for_listen_url};

const WORKER_COUNT: usize = 2;
const WORKER_ARGS: &[&str] = &["worker", "--grace", "10ms"];
const SCHEDULER_ARGS: &[&str] = &["scheduler", "--listen", "127.0.0.1:0"];
const BROKER_ONLY_SETTINGS_FILE: &str = "broker_only.toml";
const FAILPOINT_EXIT_CODE: i32 = 137;

#[derive(Debug, Clone, Copy)]
pub enum Broker {
    Embedded,
    RabbitMq,
    Sqs,
}

#[derive(Debug, Clone, Copy)]
pub enum Store {
    Embedded,
    Postgres,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// Stops the workers until the next `RestartWorkers`, by SIGTERM or SIGKILL.
    StopWorkers {
        is_graceful: bool,
    },
    /// Kills the workers and starts new ones, which crash once at `failpoint` unless it is empty.
    RestartWorkers {
        failpoint: &'static str,
    },
    KillScheduler,
    RestartScheduler {
        failpoint: &'static str,
    },
    DropTargetCommitReply,
    /// The reply to the next COMMIT is lost, and the target accepts no connection until `RestoreConnections`.
    DropTargetCommitReplyAndDisconnect,
    DisconnectTarget,
    DropStoreCommitReply,
    DropConnections,
    RestoreConnections,
}

pub struct Deployment {
    // The processes come first, so that they are killed before their servers are dropped.
    workers: Vec<Child>,
    scheduler: Option<Child>,
    project: Project,
    pub target: Target,
    /// Identifies the combination of broker and store.
    pub combination_index: u64,
    target_proxy: Proxy,
    broker_proxy: Option<Proxy>,
    store: Option<(Database, Proxy)>,
    _unavailable_store: Proxy,
    client: Client,
    /// Added to `SQLSTAMP_FAILPOINT` in every process.
    switch: &'static str,
    has_worker_failpoint: bool,
    is_target_disconnected: bool,
}

impl Deployment {
    /// Creates the project. No process runs until a fault starts it.
    pub fn create(broker: Broker, store: Store, switch: &'static str) -> Self {
        let (target, combination_index) = (Target::create(), broker as u64 * 2 + store as u64);
        let target_proxy = Proxy::start(target.database.url());
        let (broker_proxy, broker_url) = match broker {
            Broker::Embedded => None,
            Broker::RabbitMq => Some(("rabbitmq4", str::to_owned as fn(&str) -> String)),
            Broker::Sqs => Some(("moto", format_sqs_url as fn(&str) -> String)),
        }
        .map(|(server, format_url)| {
            let proxy = Proxy::start(&get_server_url(server));
            let url = format_url(proxy.url());
            (proxy, url)
        })
        .unzip();
        let store = matches!(store, Store::Postgres).then(Database::postgres_with_fast_login).map(|database| {
            let proxy = Proxy::start(database.url());
            (database, proxy)
        });
        let unavailable_store = Proxy::start(target.database.url());
        unavailable_store.reject_connections();

        let name = unique_name("operator");
        let format_settings = |store_proxy: Option<&Proxy>| {
            format!(
                "name = '{name}'\n{}\n{}\n[datasources.db]\nurl = '{}'\n{TASK_SETTINGS}",
                broker_url.as_ref().map(|url| format!("broker = '{url}'")).unwrap_or_default(),
                store_proxy.map(|proxy| format!("store = '{}'", disable_tls(proxy.url()))).unwrap_or_default(),
                disable_tls(target_proxy.url()),
            )
        };
        let project = create_project(&format_settings(store.as_ref().map(|(_, proxy)| proxy)));
        project.write_file(BROKER_ONLY_SETTINGS_FILE, format_settings(Some(&unavailable_store)));
        Self {
            workers: Vec::new(),
            scheduler: None,
            project,
            target,
            combination_index,
            target_proxy,
            broker_proxy,
            store,
            _unavailable_store: unavailable_store,
            client: Client::builder().no_proxy().tls_certs_only([]).timeout(DEFAULT_TIMEOUT).build().unwrap(),
            switch,
            has_worker_failpoint: false,
            is_target_disconnected: false,
        }
    }

    pub fn has_workers(&self) -> bool {
        !self.workers.is_empty()
    }

    pub fn has_scheduler(&self) -> bool {
        self.scheduler.is_some()
    }

    pub fn is_target_disconnected(&self) -> bool {
        self.is_target_disconnected
    }

    pub fn inject_fault(&mut self, fault: Fault) {
        match fault {
            Fault::StopWorkers { is_graceful } => {
                // A worker with a failpoint may exit before the signal is sent.
                if is_graceful && !self.has_worker_failpoint {
                    self.workers.iter_mut().for_each(|worker| drop(worker.terminate()));
                }
                self.workers.clear();
                self.target.wait_until_disconnected();
            }
            Fault::RestartWorkers { failpoint } => {
                self.workers.clear();
                self.workers = (0..WORKER_COUNT).map(|_| self.spawn(WORKER_ARGS, failpoint)).collect();
                self.has_worker_failpoint = !failpoint.is_empty();
            }
            Fault::KillScheduler => self.scheduler = None,
            Fault::RestartScheduler { failpoint } => {
                self.scheduler = None;
                self.scheduler = Some(self.spawn(SCHEDULER_ARGS, failpoint));
            }
            Fault::DropTargetCommitReply => self.target_proxy.drop_reply_to("COMMIT"),
            Fault::DropTargetCommitReplyAndDisconnect => {
                self.target_proxy.reject_new_connections();
                self.target_proxy.drop_reply_to("COMMIT");
                self.is_target_disconnected = true;
            }
            Fault::DisconnectTarget => {
                self.target_proxy.reject_connections();
                self.is_target_disconnected = true;
            }
            Fault::DropStoreCommitReply => self.store.iter().for_each(|(_, proxy)| proxy.drop_reply_to("COMMIT")),
            Fault::DropConnections => self.iter_proxies().for_each(Proxy::drop_connections),
            Fault::RestoreConnections => {
                self.iter_proxies().for_each(Proxy::clear_faults);
                self.is_target_disconnected = false;
            }
        }
    }

    /// Replaces each process that has exited at its failpoint, as a supervisor would, and returns their count.
    pub fn restart_crashed_processes(&mut self) -> usize {
        let has_crashed = |process: &mut Child| {
            let has_exited = !process.is_running();
            if has_exited {
                process.wait().assert_exit_code(FAILPOINT_EXIT_CODE);
            }
            has_exited
        };
        let crashed_worker_count = self.workers.extract_if(.., has_crashed).count();
        for _ in 0..crashed_worker_count {
            self.workers.push(self.spawn(WORKER_ARGS, ""));
        }
        let has_scheduler_crashed = self.scheduler.as_mut().is_some_and(has_crashed);
        if has_scheduler_crashed {
            self.scheduler = Some(self.spawn(SCHEDULER_ARGS, ""));
        }
        crashed_worker_count + usize::from(has_scheduler_crashed)
    }

    pub fn count_dropped_replies(&self) -> u64 {
        self.iter_proxies().map(Proxy::dropped_reply_count).sum()
    }

    /// Returns the API's base URL, if a scheduler is listening.
    pub fn find_api_url(&mut self) -> Option<String> {
        let scheduler = self.scheduler.as_mut()?;
        let is_listening = scheduler.read_stderr().contains(LISTENING_LOG_PREFIX);
        is_listening.then(|| format!("{}/api/v1", wait_for_listen_url(scheduler)))
    }

    /// Returns the command's JSON response or its error. After an error, the command may still have been applied.
    pub fn execute_command(&mut self, command: &Command, interface: Interface) -> Result<Value, String> {
        let arguments = command.format_arguments();
        let mut objects = match interface {
            Interface::Api => {
                let (url, (path, body)) = (self.find_api_url().expect("a scheduler"), command.to_request());
                return send_request(self.client.post(format!("{url}{path}")).json(&body));
            }
            Interface::Cli => self.run_cli(&arguments, "")?,
            Interface::CrashingCli(failpoint) => self.run_cli(&arguments, failpoint)?,
            Interface::BrokerOnlyCli => self.run_cli(&format!("{arguments} -c {BROKER_ONLY_SETTINGS_FILE}"), "")?,
        };
        Ok(objects.pop().unwrap_or_default())
    }

    /// Returns up to `limit` runs, the last stored first.
    pub fn list_runs(&mut self, limit: usize) -> Result<Vec<Run>, String> {
        let response =
            self.find_api_url().map(|url| send_request(self.client.get(format!("{url}/runs?limit={limit}"))));
        let runs = match response {
            Some(Ok(mut page)) => serde_json::from_value(page["runs"].take()).unwrap(),
            _ => self.run_cli(&format!("runs --limit {limit}"), "")?,
        };
        Ok(runs.iter().map(Run::from_json).collect())
    }

    /// Runs the binary with `--json` and the space-separated `arguments`.
    pub fn run_cli(&self, arguments: &str, failpoint: &str) -> Result<Vec<Value>, String> {
        let output = self.spawn(&Vec::from_iter(arguments.split(' ').chain(["--json"])), failpoint).wait();
        let is_usage_error = output.stderr.contains("try '--help'");
        if matches!(output.code, 1 | 2 | FAILPOINT_EXIT_CODE) && !is_usage_error {
            return Err(output.stderr.trim().replace('\n', " "));
        }
        Ok(output.assert_success().parse_json_lines())
    }

    /// Executes the stored runs and records their reports, without firing the schedules.
    pub fn run_until_idle(&self) {
        self.spawn(&["up", "--until-idle"], "").wait().assert_success();
    }

    fn spawn(&self, args: &[&str], failpoint: &str) -> Child {
        spawn_with_failpoint(&self.project, &format!("{failpoint},{}", self.switch), args)
    }

    fn iter_proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.store.iter().map(|(_, proxy)| proxy).chain(&self.broker_proxy).chain([&self.target_proxy])
    }
}

fn send_request(request: RequestBuilder) -> Result<Value, String> {
    let response = RUNTIME.block_on(async {
        let response = request.send().await?;
        Ok::<_, reqwest::Error>((response.status().as_u16(), response.json::<Value>().await?))
    });
    match response.map_err(|error| error.to_string())? {
        (200..300, body) => Ok(body),
        (status @ (409 | 503), body) => Err(format!("{status} {}", body["detail"])),
        (status, body) => panic!("unexpected status {status}: {body}"),
    }
}
