//! Random faults under load: killed processes, server restarts, dropped or stalled connections, and lost replies.

use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;
use testkit::{Child, Database, Proxy, Server, get_server_url, wait_until};

use super::fixture::{
    Fixture, Urls, build_batchable_sql, build_message, build_unbatchable_sql, create_seeded_rng, disable_tls,
    format_sqs_url, is_long_form,
};

const WORKER_ARGS: &[&str] = &["worker", "--grace", "100ms"];
const SCHEDULER_ARGS: &[&str] = &["scheduler"];
const PROCESS_ARGS: [&[&str]; 4] = [WORKER_ARGS, WORKER_ARGS, SCHEDULER_ARGS, SCHEDULER_ARGS];

/// Where a broker, target or store runs. A `Private` server is also restarted as a fault.
#[derive(Clone, Copy)]
enum Backend {
    Embedded,
    Shared(&'static str),
    Private(&'static str),
}

use Backend::{Embedded, Private, Shared};

/// A server behind a proxy.
struct ProxiedServer {
    name: &'static str,
    proxy: Proxy,
    server: Option<Server>,
}

impl ProxiedServer {
    fn start(backend: Backend) -> Option<Self> {
        let (name, server) = match backend {
            Embedded => return None,
            Shared(name) => (name, None),
            Private(name) => (name, Some(Server::start(name))),
        };
        let proxy = Proxy::start(&server.as_ref().map_or_else(|| get_server_url(name), Server::url));
        Some(Self { name, proxy, server })
    }

    /// Creates a scratch database, and returns it with its URL through the proxy.
    fn create_database(&self) -> (Database, String) {
        let database =
            Database::create_on(&self.server.as_ref().map_or_else(|| get_server_url(self.name), Server::url));
        let proxied_url = format!("{}/{}", self.proxy.url().rsplit_once('/').unwrap().0, database.name());
        (database, disable_tls(&proxied_url))
    }

    fn list_faults(&self, has_commits: bool) -> Vec<Fault<'_>> {
        let mut faults = vec![Fault::DropConnections(self), Fault::Stall(self)];
        faults.extend(has_commits.then_some(Fault::DropCommitReply(self)));
        faults.extend(self.server.as_ref().map(|server| Fault::Restart(self.name, server)));
        faults
    }
}

#[derive(Clone, Copy)]
enum Fault<'a> {
    /// Kills the process at this index of [`PROCESS_ARGS`].
    Kill(usize),
    KillAll,
    Terminate(usize),
    DropConnections(&'a ProxiedServer),
    Stall(&'a ProxiedServer),
    DropCommitReply(&'a ProxiedServer),
    Restart(&'a str, &'a Server),
}

impl Fault<'_> {
    /// Injects the fault, and returns its description.
    fn inject(self, fixture: &Fixture, processes: &mut [Child; 4], rng: &mut Rng) -> String {
        let mut restart_process = |index: usize, signal: &str| {
            // This panics if an earlier fault has terminated the process.
            processes[index].send_signal(signal);
            processes[index].wait();
            processes[index] = fixture.project.spawn(PROCESS_ARGS[index]);
            format!("SIG{signal} to a {}", PROCESS_ARGS[index][0])
        };
        match self {
            Self::Kill(index) => restart_process(index, "KILL"),
            Self::KillAll => {
                Vec::from_iter((0..PROCESS_ARGS.len()).map(|index| restart_process(index, "KILL"))).join(", ")
            }
            Self::Terminate(index) => restart_process(index, "TERM"),
            Self::DropConnections(proxied_server) => {
                proxied_server.proxy.drop_connections();
                format!("drop the connections to {}", proxied_server.name)
            }
            Self::Stall(proxied_server) => {
                proxied_server.proxy.stall();
                // The stall's duration is random; some exceed the time limit of a group commit.
                sleep(Duration::from_millis(rng.u64(300..1800)));
                if rng.bool() {
                    proxied_server.proxy.drop_connections();
                }
                proxied_server.proxy.resume();
                format!("stall {}", proxied_server.name)
            }
            Self::DropCommitReply(proxied_server) => {
                let dropped_reply_count = proxied_server.proxy.dropped_reply_count();
                proxied_server.proxy.drop_reply_to("COMMIT");
                // Guarantees a COMMIT, even if all earlier runs have finished.
                fixture.enqueue(1, build_unbatchable_sql);
                wait_until("a reply to be dropped", || {
                    proxied_server.proxy.dropped_reply_count() > dropped_reply_count
                });
                format!("drop a reply to COMMIT from {}", proxied_server.name)
            }
            Self::Restart(name, server) => {
                let is_clean = rng.u8(..3) == 0;
                if is_clean {
                    server.stop()
                } else {
                    server.kill()
                }
                server.start_again();
                format!("{} {name}", if is_clean { "restart" } else { "kill and restart" })
            }
        }
    }
}

/// Backfills the first half of `runs`, and enqueues the second half, of which one in eight is not batchable.
fn submit_runs(fixture: &Fixture, runs: std::ops::Range<i64>) {
    let middle = runs.start.midpoint(runs.end);
    wait_until("backfill to succeed", || fixture.backfill(&(runs.start..middle), 256, "").wait().code == 0);
    fixture.publish((middle..runs.end).map(|run| {
        build_message(run, &if run % 64 < 8 { build_unbatchable_sql(run) } else { build_batchable_sql(run) })
    }));
}

/// Injects `fault_count` faults, cycling through every applicable kind in shuffled order. `None` injects each kind
/// once.
fn run_random_faults([broker, target, store]: [Backend; 3], runs_per_fault: i64, fault_count: Option<usize>) {
    let mut rng = create_seeded_rng();
    let [broker, target, store] = [broker, target, store].map(ProxiedServer::start);
    let (database, target_url) = target.as_ref().map(ProxiedServer::create_database).unzip();
    let (_store_database, store_url) = store.as_ref().map(ProxiedServer::create_database).unzip();
    let format_broker_url = |ProxiedServer { name, proxy, .. }: &ProxiedServer| {
        if *name == "moto" { format_sqs_url(proxy.url()) } else { proxy.url().into() }
    };
    let urls = Urls { broker: broker.as_ref().map(format_broker_url), store: store_url, target: target_url };
    let fixture = Fixture::new(database.unwrap_or_else(Database::sqlite), urls);

    let mut fault_kinds =
        Vec::from_iter((0..PROCESS_ARGS.len()).map(Fault::Kill).chain([Fault::KillAll, Fault::Terminate(0)]));
    fault_kinds.extend(broker.iter().flat_map(|broker| broker.list_faults(false)));
    fault_kinds.extend(target.iter().chain(&store).flat_map(|database| database.list_faults(true)));
    let fault_count = fault_count.unwrap_or(fault_kinds.len());

    // Declares the queues first: RabbitMQ can lose a queue if it is killed within a second of the declaration.
    fixture.check_invariants(&fixture.enqueue(1, build_batchable_sql)).assert_exactly_once();
    sleep(Duration::from_secs(u64::from(broker.is_some())));
    let (mut processes, mut pending_faults) = (PROCESS_ARGS.map(|args| fixture.project.spawn(args)), Vec::new());
    for _ in 0..fault_count {
        if pending_faults.is_empty() {
            pending_faults.clone_from(&fault_kinds);
            rng.shuffle(&mut pending_faults);
        }
        let (runs, row_threshold) =
            (fixture.allocate_runs(runs_per_fault), fixture.count_rows() + rng.i64(1..=runs_per_fault / 2));
        scope(|scope| {
            scope.spawn(|| submit_runs(&fixture, runs));
            wait_until("the row count to reach the threshold", || fixture.count_rows() >= row_threshold);
            println!("{}", pending_faults.pop().unwrap().inject(&fixture, &mut processes, &mut rng));
        });
    }
    assert!(processes.iter_mut().all(Child::is_running));
    drop(processes);

    let runs = fixture.get_all_runs();
    let get_name = |proxied_server: &Option<ProxiedServer>, default_name: &'static str| {
        proxied_server.as_ref().map_or(default_name, |proxied_server| proxied_server.name)
    };
    let report = fixture.check_invariants(&runs);
    let backends =
        [get_name(&broker, "embedded"), get_name(&target, "sqlite"), get_name(&store, "embedded")].join(" | ");
    let counts = [runs.count(), fault_count, report.lost.len(), report.duplicated.len(), report.dead.len()];
    println!("| {backends} | {} |", counts.map(|count| count.to_string()).join(" | "));
    // The retry policy covers every outage, so only a run that was quarantined and killed three times may be dead.
    let errors_by_run = report.assert_consistent();
    assert!(errors_by_run.values().all(|error| error.contains("workers died")), "{errors_by_run:?}");
}

/// `run_count` and `fault_count` apply under `SQLSTAMP_FAULTS=long`. Otherwise each kind of fault is injected once.
fn run_with_configured_size(backends: [Backend; 3], short_runs_per_fault: i64, (run_count, fault_count): (i64, usize)) {
    if is_long_form() {
        run_random_faults(backends, run_count / fault_count as i64, Some(fault_count));
    } else {
        run_random_faults(backends, short_runs_per_fault, None);
    }
}

#[test]
fn no_random_fault_loses_or_duplicates_a_run_on_the_embedded_queue_and_sqlite() {
    run_with_configured_size([Embedded, Embedded, Embedded], 200, (20_000, 20));
}

#[test]
#[ignore = "needs MariaDB"]
fn no_random_fault_loses_or_duplicates_a_run_on_the_embedded_queue_and_mariadb() {
    run_with_configured_size([Embedded, Private("mariadb"), Embedded], 200, (20_000, 20));
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn no_random_fault_loses_or_duplicates_a_run_on_rabbitmq_and_postgres() {
    run_with_configured_size([Private("rabbitmq4"), Private("postgres"), Private("postgres")], 200, (100_000, 100));
}

#[test]
#[ignore = "needs moto and MySQL"]
fn no_random_fault_loses_or_duplicates_a_run_on_sqs_and_mysql() {
    run_with_configured_size([Shared("moto"), Shared("mysql"), Embedded], 12, (440, 22));
}
