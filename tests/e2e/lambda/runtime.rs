//! A mock of Lambda's runtime API. It also forwards the function's SQS requests to moto, and records them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use serde_json::Value;
use testkit::{Child, Project, wait_until};
use tokio_util::task::AbortOnDropHandle;

use crate::support::RUNTIME;

#[derive(Default)]
struct RuntimeState {
    next_invocation: Option<(Value, Duration)>,
    response: Option<(String, Value)>,
    /// Each SQS action that the function called, with its request.
    sqs_calls: Vec<(String, Value)>,
}

/// The runtime API, and the binary started against it as Lambda starts a `bootstrap`.
pub struct MockLambdaRuntime {
    pub process: Child,
    state: Arc<Mutex<RuntimeState>>,
    _server: AbortOnDropHandle<()>,
}

impl MockLambdaRuntime {
    pub fn start(project: &Project) -> Self {
        let state = Arc::<Mutex<RuntimeState>>::default();
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let routes = build_router(state.clone());
        let server = RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() });
        let mut command = project.build_command(&[]);
        command.envs([
            ("AWS_LAMBDA_RUNTIME_API", &*address.to_string()),
            ("AWS_ENDPOINT_URL", &format!("http://{address}")),
            ("AWS_LAMBDA_FUNCTION_NAME", "worker"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "256"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ]);
        Self { process: Child::spawn(&mut command, b""), state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn start_invocation(&self, event: Value, timeout: Duration) {
        self.state.lock().unwrap().next_invocation = Some((event, timeout));
    }

    /// Returns the endpoint that the function posted to, `response` or `error`, and the body.
    pub fn wait_for_response(&mut self) -> (String, Value) {
        wait_until("the function's response", || {
            self.state.lock().unwrap().response.is_some() || !self.process.is_running()
        });
        self.state.lock().unwrap().response.take().expect("the function exited without a response")
    }

    pub fn list_sqs_calls(&self) -> Vec<(String, Value)> {
        self.state.lock().unwrap().sqs_calls.clone()
    }

    /// Returns the visibility timeouts that the function has set on work queues, in seconds.
    pub fn list_visibility_timeouts(&self) -> Vec<u64> {
        let is_visibility_change = |(action, request): &(String, Value)| {
            action == "ChangeMessageVisibilityBatch" && request["QueueUrl"].as_str().unwrap().contains("-work")
        };
        let requests = self.list_sqs_calls().into_iter().filter(is_visibility_change);
        requests.map(|(_, request)| request["Entries"][0]["VisibilityTimeout"].as_u64().unwrap()).collect()
    }
}

fn build_router(state: Arc<Mutex<RuntimeState>>) -> Router {
    let (invocation_state, response_state) = (state.clone(), state.clone());
    let get_next_invocation = async move || {
        let (event, timeout) = loop {
            if let Some(invocation) = invocation_state.lock().unwrap().next_invocation.take() {
                break invocation;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        let headers = [
            ("lambda-runtime-aws-request-id", testkit::unique_name("request")),
            ("lambda-runtime-deadline-ms", (jiff::Timestamp::now() + timeout).as_millisecond().to_string()),
            ("lambda-runtime-invoked-function-arn", "arn:aws:lambda:us-east-1:123456789012:function:worker".into()),
        ];
        (headers, event.to_string())
    };
    let record_response = async move |Path((_, endpoint)): Path<(String, String)>, body: Bytes| {
        response_state.lock().unwrap().response = Some((endpoint, serde_json::from_slice(&body).unwrap()));
        StatusCode::ACCEPTED
    };
    let forward_to_moto = async move |headers: HeaderMap, body: Bytes| {
        let action = headers["x-amz-target"].to_str().unwrap().trim_start_matches("AmazonSQS.").to_owned();
        state.lock().unwrap().sqs_calls.push((action, serde_json::from_slice(&body).unwrap()));
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let moto_response =
            client.post(testkit::get_server_url("moto")).headers(headers).body(body).send().await.unwrap();
        (moto_response.status(), moto_response.headers().clone(), moto_response.bytes().await.unwrap())
    };
    Router::new()
        .route("/2018-06-01/runtime/invocation/next", get(get_next_invocation))
        .route("/2018-06-01/runtime/invocation/{id}/{endpoint}", post(record_response))
        .route("/", post(forward_to_moto))
}
