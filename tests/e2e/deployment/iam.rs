//! A proxy that applies IAM policies to SQS requests before moto. moto's own checks differ from those of AWS: it treats
//! batch calls as separate actions, and finds no queue in `GetQueueUrl`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use serde_json::Value;

/// Applies to each request the policy whose name equals the request's access key ID.
pub struct IamProxy {
    pub url: String,
    moto_url: String,
    client: reqwest::Client,
    policies: BTreeMap<String, Value>,
    denied: Mutex<BTreeSet<String>>,
}

impl IamProxy {
    pub async fn start(moto_url: String, policies: BTreeMap<String, Value>) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let iam_proxy = Arc::new(Self { url, moto_url, client, policies, denied: Mutex::default() });
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(forward_request).with_state(iam_proxy.clone()))
                .into_future(),
        );
        iam_proxy
    }

    /// Returns the denied requests, each as "policy action queue".
    pub fn list_denied(&self) -> Vec<String> {
        self.denied.lock().unwrap().iter().cloned().collect()
    }

    fn is_allowed(&self, policy: &str, action: &str, queue: &str) -> bool {
        self.policies[policy]["Statement"].as_array().unwrap().iter().any(|statement| {
            let iter_values = |key: &str| statement[key].as_array().unwrap().iter();
            iter_values("Action").any(|name| name == action)
                && iter_values("Resource").any(|arn| extract_queue_name(arn) == queue)
        })
    }
}

/// Returns the last segment of a queue's ARN or URL.
pub fn extract_queue_name(address: &Value) -> &str {
    address.as_str().unwrap_or_default().rsplit([':', '/']).next().unwrap()
}

async fn forward_request(
    State(iam_proxy): State<Arc<IamProxy>>,
    mut headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Bytes) {
    let get_header = |name: &str| headers[name].to_str().unwrap();
    let policy = get_header("authorization").split(['=', '/']).nth(1).unwrap();
    let action = get_header("x-amz-target").replace("AmazonSQS.", "sqs:").replace("Batch", "");
    let request: Value = serde_json::from_slice(&body).unwrap();
    let queue = extract_queue_name(request.get("QueueUrl").unwrap_or(&request["QueueName"]));
    if !iam_proxy.is_allowed(policy, &action, queue) {
        iam_proxy.denied.lock().unwrap().insert(format!("{policy} {action} {queue}"));
        return (StatusCode::FORBIDDEN, r#"{"__type": "com.amazon.coral.service#AccessDeniedException"}"#.into());
    }
    headers.remove(header::HOST);
    let response = iam_proxy.client.post(&iam_proxy.moto_url).headers(headers).body(body).send().await.unwrap();
    (response.status(), response.bytes().await.unwrap())
}
