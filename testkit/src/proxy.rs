//! A TCP proxy with fault injection.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use url::Url;

use crate::wait::{RUNTIME, block_on};

/// Forwards connections to a test server. Dropping it closes every connection.
pub struct Proxy {
    url: Url,
    faults: watch::Sender<Faults>,
    accept_task: JoinHandle<()>,
}

#[derive(Default)]
struct Faults {
    /// The address to which new connections go.
    server: String,
    /// Incremented to close all open connections.
    generation: u64,
    is_rejecting: bool,
    is_stalled: bool,
    drop_reply_to: Option<Vec<u8>>,
    dropped_reply_count: u64,
    /// A pattern and its replacement, of equal length.
    rewrite: Option<(String, String)>,
}

impl Proxy {
    /// Forwards to the host and port of a URL.
    pub fn start(url: &str) -> Self {
        let mut url = Url::parse(url).expect("the server's URL");
        let server = format_address(&url);
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).expect("a loopback port");
        url.set_port(Some(listener.local_addr().expect("a bound socket").port())).expect("the URL takes a port");
        let faults = watch::Sender::new(Faults { server, ..Faults::default() });
        let accept_task = RUNTIME.spawn(accept_connections(listener, faults.clone()));
        Self { url, faults, accept_task }
    }

    /// The server's URL, with the proxy's port.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Closes the open connections, and keeps accepting new ones.
    pub fn drop_connections(&self) {
        self.faults.send_modify(|faults| faults.generation += 1);
    }

    /// Closes the open connections, and each new one until [`Self::resume`].
    pub fn reject_connections(&self) {
        self.reject_new_connections();
        self.drop_connections();
    }

    /// Closes each new connection until [`Self::resume`], and keeps forwarding on the open ones.
    pub fn reject_new_connections(&self) {
        self.faults.send_modify(|faults| faults.is_rejecting = true);
    }

    /// Stops forwarding until [`Self::resume`], while connections stay open.
    pub fn stall(&self) {
        self.faults.send_modify(|faults| faults.is_stalled = true);
    }

    pub fn resume(&self) {
        self.faults.send_modify(|faults| (faults.is_stalled, faults.is_rejecting) = (false, false));
    }

    /// Forwards the next request that contains these bytes (ignoring ASCII case), and closes its connection in place of
    /// forwarding the reply. The connection must not use TLS.
    pub fn drop_reply_to(&self, request: impl AsRef<[u8]>) {
        self.faults.send_modify(|faults| faults.drop_reply_to = Some(request.as_ref().to_owned()));
    }

    /// Does what [`Self::resume`] does, and discards a pattern of [`Self::drop_reply_to`] that has not matched yet.
    pub fn clear_faults(&self) {
        self.faults.send_modify(|faults| faults.drop_reply_to = None);
        self.resume();
    }

    /// Replaces `pattern` in every request, to imitate another engine. `replacement` is padded to the same length. The
    /// connection must not use TLS.
    pub fn rewrite_requests(&self, pattern: &str, replacement: &str) {
        assert!(replacement.len() <= pattern.len());
        let replacement = format!("{replacement:0$}", pattern.len());
        self.faults.send_modify(|faults| faults.rewrite = Some((pattern.to_owned(), replacement)));
    }

    /// Sends new connections to the server at `url`, as an endpoint does after a failover. Open ones stay as they are.
    pub fn redirect_to(&self, url: &str) {
        let server = format_address(&Url::parse(url).expect("the server's URL"));
        self.faults.send_modify(|faults| faults.server = server);
    }

    pub fn dropped_reply_count(&self) -> u64 {
        self.faults.borrow().dropped_reply_count
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accept_task.abort();
    }
}

fn format_address(url: &Url) -> String {
    format!("{}:{}", url.host_str().expect("a host"), url.port().expect("a port"))
}

async fn accept_connections(listener: TcpListener, faults: watch::Sender<Faults>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let current = faults.borrow();
        if !current.is_rejecting {
            connections.spawn(relay_connection(client, current.server.clone(), faults.clone(), current.generation));
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn relay_connection(
    mut client: TcpStream,
    server: String,
    faults: watch::Sender<Faults>,
    generation: u64,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();

    let should_drop_reply = AtomicBool::new(false);
    let mut recent = Vec::new();
    let requests = forward(from_client, to_server, &faults, |bytes| {
        if let Some((pattern, replacement)) = &faults.borrow().rewrite
            && let Some(index) = bytes.windows(pattern.len()).position(|window| window == pattern.as_bytes())
        {
            bytes[index..index + pattern.len()].copy_from_slice(replacement.as_bytes());
        }
        if consume_pattern_match(&faults, &mut recent, bytes) {
            should_drop_reply.store(true, Ordering::Relaxed);
        }
        true
    });
    let replies = forward(from_server, to_client, &faults, |_| {
        let dropped = should_drop_reply.load(Ordering::Relaxed);
        if dropped {
            faults.send_modify(|faults| faults.dropped_reply_count += 1);
        }
        !dropped
    });
    let mut changes = faults.subscribe();
    tokio::select! {
        biased;
        () = wait_for_faults(&mut changes, |faults| faults.generation != generation) => Ok(()),
        result = requests => result,
        result = replies => result,
    }
}

/// Returns whether `bytes` complete the pattern in `drop_reply_to`, and clears the pattern if so. `recent` carries a
/// partial match across reads.
fn consume_pattern_match(faults: &watch::Sender<Faults>, recent: &mut Vec<u8>, bytes: &[u8]) -> bool {
    faults.send_if_modified(|faults| {
        let Some(pattern) = &faults.drop_reply_to else {
            recent.clear();
            return false;
        };
        recent.drain(..recent.len().saturating_sub(pattern.len() - 1));
        recent.extend_from_slice(bytes);
        let is_match =
            |pattern: &mut Vec<u8>| recent.windows(pattern.len()).any(|window| window.eq_ignore_ascii_case(pattern));
        faults.drop_reply_to.take_if(is_match).is_some()
    })
}

/// Copies one direction until the stream ends or `should_forward` returns false.
async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    faults: &watch::Sender<Faults>,
    mut should_forward: impl FnMut(&mut [u8]) -> bool,
) -> io::Result<()> {
    let mut changes = faults.subscribe();
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        wait_for_faults(&mut changes, |faults| !faults.is_stalled).await;
        let bytes = &mut buffer[..read?];
        if bytes.is_empty() || !should_forward(bytes) {
            return Ok(());
        }
        to.write_all(bytes).await?;
    }
}

async fn wait_for_faults(changes: &mut watch::Receiver<Faults>, condition: impl FnMut(&Faults) -> bool) {
    changes.wait_for(condition).await.expect("each connection holds a sender");
}
