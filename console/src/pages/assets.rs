//! Serves the stylesheet, script and icon that are embedded in the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;

const STYLESHEET: &str = concat!(include_str!("../../assets/page.css"), include_str!("../../assets/svg.css"));
const SCRIPT: &str = include_str!("../../assets/console.js");
const ICON: &str = include_str!("../../assets/icon.svg");

/// Pages append this to the asset URLs, so that an upgrade invalidates the browser's cache.
pub static ASSET_HASH: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (STYLESHEET, SCRIPT).hash(&mut hasher);
    hasher.finish()
});

pub fn build_router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let serve_asset = |media_type: &'static str, content: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=86400")], content))
    };
    Router::new()
        .route("/assets/console.css", serve_asset("text/css; charset=utf-8", STYLESHEET))
        .route("/assets/console.js", serve_asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/assets/icon.svg", serve_asset("image/svg+xml", ICON))
}
