//! A mock HTTP server that records its requests.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::wait::RUNTIME;

#[derive(Debug, Clone)]
pub struct RecordedRequest {
    pub method: Method,
    /// The path and the query.
    pub uri: String,
    pub headers: HeaderMap,
    /// The parsed body; null if it is not JSON.
    pub body: Value,
    pub text: String,
    pub received_at: Instant,
}

struct State {
    requests: Vec<RecordedRequest>,
    responder: Box<dyn FnMut(&RecordedRequest) -> Response + Send>,
}

/// Responds with an empty 200 until a response is set.
pub struct MockHttpServer {
    url: String,
    state: Arc<Mutex<State>>,
    server: JoinHandle<std::io::Result<()>>,
}

fn lock_state(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no panic holds this lock")
}

impl MockHttpServer {
    pub fn start() -> Self {
        let listener = crate::wait::block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket"));
        let state = Arc::new(Mutex::new(State { requests: Vec::new(), responder: Box::new(|_| Response::default()) }));
        let shared = state.clone();
        let handle_request = async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            let (body, text) =
                (serde_json::from_slice(&body).unwrap_or_default(), String::from_utf8_lossy(&body).into());
            let (method, uri, headers) = (head.method, head.uri.to_string(), head.headers);
            let recorded = RecordedRequest { method, uri, headers, body, text, received_at: Instant::now() };
            let mut state = lock_state(&shared);
            let response = (state.responder)(&recorded);
            state.requests.push(recorded);
            response
        };
        let server = RUNTIME.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle_request)).await });
        Self { url, state, server }
    }

    /// The base URL, without a path.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn set_response(&self, status: u16, body: &str) {
        let response = (StatusCode::from_u16(status).expect("a status code"), body.to_owned());
        self.set_responder(move |_| response.clone().into_response());
    }

    pub fn set_responder(&self, responder: impl FnMut(&RecordedRequest) -> Response + Send + 'static) {
        lock_state(&self.state).responder = Box::new(responder);
    }

    /// Returns the requests received since the last call.
    pub fn take_requests(&self) -> Vec<RecordedRequest> {
        std::mem::take(&mut lock_state(&self.state).requests)
    }
}

impl Drop for MockHttpServer {
    fn drop(&mut self) {
        self.server.abort();
    }
}
