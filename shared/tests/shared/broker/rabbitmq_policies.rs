//! Reading loses no message under the policies that an operator may apply to every queue.

use std::process::Command;

use sqlstamp_shared::broker::cancel::{self, CancelRequest};
use sqlstamp_shared::broker::{Delivery, Queue};
use testkit::get_server_address;

use crate::fixture::{Fixture, browse_all, default_work_queue, parse_numbers, receive_exactly};

const VERSIONS: [&str; 2] = ["rabbitmq3", "rabbitmq4"];
/// More than twice the delivery limit in these tests.
const READ_COUNT: u32 = 8;

/// Creates a project on `version` whose queues all have the policy `definition`.
fn create_fixture(version: &str, definition: &str) -> Fixture {
    let fixture = Fixture::on_server(version);
    let name = &fixture.settings.name;
    let mut rabbitmqctl = Command::new(get_server_address(version, "CTL"));
    let output = rabbitmqctl.args(["set_policy", name, &format!("^{name}-"), definition]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    fixture
}

fn list_bodies(deliveries: &[Delivery]) -> Vec<usize> {
    deliveries.chunks(1).flat_map(parse_numbers).collect()
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn a_delivery_limit_drops_no_dead_letter_cancel_request_report_or_run() {
    for version in VERSIONS {
        let fixture = create_fixture(version, r#"{"delivery-limit": 3, "message-ttl": 3600000}"#);
        let broker = &*fixture.broker;
        let request = CancelRequest::new("a", 0, Default::default(), sqlstamp_shared::clock::now());
        cancel::publish_requests(broker, &[request]).await.unwrap();
        fixture.publish_numbers(&Queue::DeadLetter, 0..100).await;
        for queue in [default_work_queue(), Queue::Reports] {
            fixture.publish_numbers(&queue, 0..1).await;
        }
        for iteration in 0..READ_COUNT {
            assert_eq!(list_bodies(&browse_all(broker, &Queue::DeadLetter).await), Vec::from_iter(0..100));
            assert_eq!(cancel::list_requests(broker).await.unwrap().len(), 1);
            for queue in [default_work_queue(), Queue::Reports] {
                let consumer = broker.consume(&queue, 1).await.unwrap();
                assert_eq!(receive_exactly(&*consumer, 1).await[0].redelivery_count, iteration);
                consumer.close().await.unwrap();
            }
        }
        // A browser that is dropped after its first page, like a process that is killed.
        for _ in 0..READ_COUNT {
            broker.browse(&Queue::DeadLetter).await.unwrap().receive(Default::default()).await.unwrap();
        }
        assert_eq!(parse_numbers(&browse_all(broker, &Queue::DeadLetter).await), Vec::from_iter(0..100));
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ 3 and 4"]
async fn a_dead_letter_queue_at_its_maximum_length_keeps_its_messages() {
    for version in VERSIONS {
        for overflow in ["drop-head", "reject-publish"] {
            let definition = format!(r#"{{"delivery-limit": 3, "max-length": 50, "overflow": "{overflow}"}}"#);
            let fixture = create_fixture(version, &definition);
            fixture.publish_numbers(&Queue::DeadLetter, 0..50).await;
            for _ in 0..READ_COUNT {
                assert_eq!(list_bodies(&browse_all(&*fixture.broker, &Queue::DeadLetter).await), Vec::from_iter(0..50));
            }
        }
    }
}
