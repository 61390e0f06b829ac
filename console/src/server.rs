//! Binds the console's listener and assembles its router.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::serve::ListenerExt;
use shared::error::ValidationError;
use tokio::net::TcpListener;

use crate::auth::Authenticator;
use crate::config::{ConsoleConfig, OPERATOR_TOKEN_VARIABLE};
use crate::context::AppState;
use crate::error::{Error, Result};
use crate::extract::MAX_BODY_BYTES;
use crate::{api, middleware, pages};

const DEFAULT_PORT: u16 = 7867;

/// The HTTP server of the API and the web console.
pub struct ConsoleServer {
    listener: TcpListener,
    state: Arc<AppState>,
}

impl ConsoleServer {
    /// Listens on `address`, or on the default loopback port if it is `None`. A non-loopback address needs a token.
    pub async fn bind(address: Option<&str>, producer: producer::Context) -> Result<Self> {
        let settings = &producer.definitions().settings;
        let ConsoleConfig { tokens, allowed_hosts } = ConsoleConfig::load(settings)?;
        let authenticator = Authenticator::new(tokens, &settings.name);
        let to_listen_error = |cause| Error::Listen { address: address.unwrap_or("loopback").to_owned(), cause };
        let socket_addresses: Vec<SocketAddr> = match address {
            Some(address) => tokio::net::lookup_host(address).await.map_err(to_listen_error)?.collect(),
            None => Vec::new(),
        };
        let external_address = socket_addresses.iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) = external_address.filter(|_| authenticator.is_disabled()) {
            return Err(Error::Validation(ValidationError(format!(
                "{address} is not a loopback address, so it needs a token: \
                 set {OPERATOR_TOKEN_VARIABLE}, or listen on 127.0.0.1"
            ))));
        }
        let listener = match address {
            Some(_) => TcpListener::bind(&socket_addresses[..]).await,
            None => bind_default_port().await,
        };
        let listener = listener.map_err(to_listen_error)?;
        tracing::info!("the console is listening at http://{}", listener.local_addr().map_err(to_listen_error)?);
        let state = AppState {
            producer,
            authenticator,
            is_loopback: external_address.is_none(),
            allowed_hosts,
            queue_depths: Default::default(),
            trigger_batcher: Default::default(),
            backfill_planning_lock: Default::default(),
        };
        Ok(Self { listener, state: Arc::new(state) })
    }

    /// Serves requests until the future is dropped. `public_routes` are added without authentication.
    pub async fn serve(self, public_routes: Router) -> Result<()> {
        let (api_routes, openapi_route) = api::build_routers();
        let router = api_routes
            .merge(pages::build_router())
            .route_layer(from_fn_with_state(self.state.clone(), middleware::authenticate))
            .merge(openapi_route)
            .merge(pages::build_public_router().with_state(self.state.clone()))
            .merge(public_routes)
            .fallback(async || Error::http(StatusCode::NOT_FOUND, "no route matches this path"))
            .method_not_allowed_fallback(async |method: Method| {
                let detail = format!("{method} is not allowed on this path; reads use GET, and writes use POST");
                Error::http(StatusCode::METHOD_NOT_ALLOWED, detail)
            })
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(from_fn_with_state(self.state, middleware::apply_security_checks));
        axum::serve(self.listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await.map_err(Error::Serve)
    }
}

/// Binds [`DEFAULT_PORT`] on loopback, or an ephemeral port if that is in use.
async fn bind_default_port() -> io::Result<TcpListener> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            tracing::info!("port {DEFAULT_PORT} is taken, so the console uses a free port; set one with --listen");
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
        }
        result => result,
    }
}
