//! The health endpoints, served on a loopback port.

use sqlstamp_shared::broker::{Queue, QueueName};
use sqlstamp_shared::health::{HealthMonitor, bind_listener};
use tokio_util::sync::CancellationToken;

use crate::fixture::Fixture;

#[tokio::test]
async fn the_endpoints_report_depths_failed_checks_and_shutdown() {
    let (fixture, shutdown) = (Fixture::on_embedded_queue(), CancellationToken::new());
    let heavy = QueueName::new("heavy").unwrap();
    fixture.publish_numbers(&Queue::Work(heavy.clone()), 0..3).await;
    fixture.publish_numbers(&Queue::DeadLetter, 0..2).await;
    let monitor = HealthMonitor::new("shop", fixture.broker.clone(), shutdown.clone())
        .with_queue_names(move || vec![heavy.clone()])
        .with_check("store", "cannot reach the store", || async { Err("connection refused") });
    let listener = bind_listener("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { monitor.serve(Some(listener)).await });
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = async |path: &str| {
        let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };

    assert_eq!(get("/healthz").await, (200, "ok\n".into()));
    assert_eq!(get("/readyz").await, (503, "cannot reach the store\n".into()));
    let (_, metrics) = get("/metrics").await;
    assert!(metrics.contains(r#"sqlstamp_queue_depth{queue="shop-work-heavy",state="ready"} 3"#), "{metrics}");
    assert!(metrics.contains("sqlstamp_dead_letter_depth 2"), "{metrics}");
    shutdown.cancel();
    assert_eq!(get("/readyz").await, (503, "stopping\n".into()));
}
