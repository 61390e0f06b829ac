//! Publishes directly to the broker, without the validation and size limits of `sqlstamp enqueue`.

use testkit::Child;

use super::fixture::Fixture;
use crate::support::QUEUE_PATH;

const RABBITMQ_SCRIPT: &str = r"
import pika
channel = pika.BlockingConnection(pika.URLParameters(address)).channel()
channel.confirm_delivery()
for body in bodies:
    channel.basic_publish('', queue, body, mandatory=True)
";

const SQS_SCRIPT: &str = r"
for body in bodies:
    sqs.send_message(QueueUrl=url, MessageBody=body.decode(errors='replace'))
";

impl Fixture {
    /// Publishes to the work queue, which must exist.
    pub fn publish_unchecked(&self, bodies: &[Vec<u8>]) {
        let input = bodies.join(&b'\n');
        match &self.broker {
            Some(broker) if broker.starts_with("sqs:") => drop(self.run_sqs_script(SQS_SCRIPT, &input)),
            Some(_) => drop(self.run_python(RABBITMQ_SCRIPT, &input)),
            None => {
                let (connection, insert_sql) =
                    (self.open_queue_file(), "insert into messages (queue, due, body) values (?, 0, ?)");
                for body in bodies {
                    connection.execute(insert_sql, (format!("{}-work", self.name), body)).unwrap();
                }
            }
        }
    }

    pub fn open_queue_file(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.project.path().join(QUEUE_PATH)).unwrap();
        connection.busy_timeout(testkit::DEFAULT_TIMEOUT).unwrap();
        connection
    }

    /// Runs a Python `script` in which `sqs` is a client and `url` the work queue's URL, and returns its stdout.
    pub fn run_sqs_script(&self, script: &str, input: &[u8]) -> String {
        let client_script =
            "import boto3\nsqs = boto3.client('sqs')\nurl = sqs.get_queue_url(QueueName=queue)['QueueUrl']";
        self.run_python(&format!("{client_script}\n{script}"), input)
    }

    fn run_python(&self, script: &str, input: &[u8]) -> String {
        let preamble = r"import sys; address, queue = sys.argv[1:]; bodies = sys.stdin.buffer.read().split(b'\n')";
        let mut python = self.project.build_program_command(testkit::python_path());
        python.args([
            "-c",
            &format!("{preamble}\n{script}"),
            self.broker.as_ref().unwrap(),
            &format!("{}-work", self.name),
        ]);
        Child::spawn(&mut python, input).wait().assert_success().stdout
    }
}
