//! The parts of the OpenAPI document that all operations share: metadata, authentication and error responses.

use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};

use super::dto::{PROBLEM_MEDIA_TYPE, ProblemDetails, RunState};

/// Status codes and descriptions of the errors that every operation can return.
const COMMON_ERRORS: [(&str, &str); 7] = [
    ("400", "The query string or the body is malformed."),
    ("401", "The token is missing or invalid."),
    ("403", "The token is read-only, or the request is cross-site."),
    ("404", "The task, run or backfill does not exist."),
    ("422", "A value is invalid for the task, such as an unparsable time, an unknown parameter or an empty range."),
    ("500", "An internal error occurred, such as a corrupt row in the store."),
    ("503", "The store or the broker is unavailable."),
];
const POST_ERRORS: [(&str, &str); 3] = [
    ("409", "The request conflicts with the stored state."),
    ("413", "The body is larger than 1 MiB."),
    ("415", "The body is not `application/json`."),
];

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "sqlstamp",
        description = "Accepts task keys and declared parameters, never SQL. A time is RFC 3339, or a local time \
            (`2020-08-31 17:05`) or date in the task's time zone."
    ),
    components(schemas(ProblemDetails, RunState)),
    security(("token" = []))
)]
struct BaseDocument;

/// Returns the document without any paths.
pub fn build_base_document() -> OpenApi {
    let mut document = BaseDocument::openapi();
    let bearer_scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer_scheme);
    document
}

pub fn add_error_responses(document: &mut OpenApi) {
    for path in document.paths.paths.values_mut() {
        for (operation, method_errors) in [(&mut path.get, &[][..]), (&mut path.post, &POST_ERRORS[..])] {
            let Some(operation) = operation else { continue };
            for (status, description) in COMMON_ERRORS.iter().chain(method_errors) {
                let content = Content::new(Some(Ref::from_schema_name(ProblemDetails::name())));
                let response = ResponseBuilder::new().description(*description).content(PROBLEM_MEDIA_TYPE, content);
                operation.responses.responses.insert((*status).to_owned(), response.build().into());
            }
        }
    }
}
