//! The HTTP API under `/api/v1`. Each handler's `utoipa::path` attribute defines its route and its OpenAPI operation.

mod audit_log;
mod backfills;
mod dead_letters;
pub mod dto;
mod lineage;
mod openapi;
mod pagination;
mod runs;
mod stale_runs;
mod tasks;

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::routing::get;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// Routes that use POST only because they take a body. A read-only token may call them.
pub const READ_ONLY_POST_ROUTES: [&str; 2] = ["/api/v1/tasks/{key}/render", "/api/v1/tasks/{key}/backfills/preview"];

/// Returns the API's router and the router of its OpenAPI document, which has no project data and needs no token.
pub fn build_routers() -> (Router, Router) {
    let (router, document) = build_router_and_document();
    let json = Bytes::from(document.to_json().expect("the OpenAPI document is serializable"));
    let serve_document = async move || ([(header::CONTENT_TYPE, "application/json")], json);
    (router, Router::new().route("/api/v1/openapi.json", get(serve_document)))
}

fn build_router_and_document() -> (Router, OpenApi) {
    let v1_routes = OpenApiRouter::new()
        .routes(routes!(tasks::list_tasks))
        .routes(routes!(tasks::get_task))
        .routes(routes!(tasks::render_task))
        .routes(routes!(tasks::pause_task))
        .routes(routes!(tasks::resume_task))
        .routes(routes!(tasks::rewind_task))
        .routes(routes!(runs::trigger_task))
        .routes(routes!(runs::list_runs))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::rerun_run))
        .routes(routes!(runs::mark_run))
        .routes(routes!(stale_runs::rerun_stale_runs))
        .routes(routes!(audit_log::list_audit_entries))
        .routes(routes!(backfills::preview_backfill))
        .routes(routes!(backfills::start_backfill))
        .routes(routes!(backfills::list_backfills))
        .routes(routes!(backfills::get_backfill))
        .routes(routes!(backfills::cancel_backfill))
        .routes(routes!(dead_letters::list_dead_letters))
        .routes(routes!(dead_letters::list_error_groups))
        .routes(routes!(dead_letters::list_orphaned_dead_letters))
        .routes(routes!(dead_letters::redrive_dead_letters))
        .routes(routes!(dead_letters::rerun_dead_letters))
        .routes(routes!(dead_letters::purge_dead_letters))
        .routes(routes!(lineage::get_lineage))
        .routes(routes!(lineage::get_downstream));
    let (router, mut document) =
        OpenApiRouter::with_openapi(openapi::build_base_document()).nest("/api/v1", v1_routes).split_for_parts();
    openapi::add_error_responses(&mut document);
    (router, document)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_schema_reference_resolves() {
        let document = build_router_and_document().1;
        let json = document.to_json().unwrap();
        let schemas = document.components.unwrap().schemas;
        for reference in json.split("#/components/schemas/").skip(1) {
            let name = reference.split('"').next().unwrap();
            assert!(schemas.contains_key(name), "{name}");
        }
    }

    #[test]
    fn every_operation_documents_both_server_errors() {
        for (path, item) in build_router_and_document().1.paths.paths {
            for operation in item.get.iter().chain(&item.post) {
                let responses = &operation.responses.responses;
                assert!(responses.contains_key("500") && responses.contains_key("503"), "{path}");
            }
        }
    }

    #[test]
    fn read_only_post_routes_exist() {
        let paths = build_router_and_document().1.paths.paths;
        for route in READ_ONLY_POST_ROUTES {
            assert!(paths[route].post.is_some(), "{route}");
        }
    }
}
