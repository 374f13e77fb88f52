//! The HTTP port: its routes, and what guards them.

mod api;
mod decisions;
pub mod metrics;
mod page;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use tieout_core::config::Config;

use crate::access::Caller;
use crate::port::Port;
use crate::service::Service;
use crate::{Error, Result};

const MAX_BODY_BYTES: usize = 4 << 20;
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn serve(service: Arc<Service>, port: Port) -> Result<()> {
    // Both ports are bound before either is served, so Flight accepts calls whenever this answers.
    let routes = Router::new()
        .route("/api/v1/session", get(api::session))
        .route("/api/v1/checks", get(api::checks))
        .route("/api/v1/checks/{check}/windows/{start}", get(api::window))
        .route("/api/v1/checks/{check}/windows/{start}/differences.csv", get(api::differences))
        .route("/api/v1/sql", post(api::sql))
        .route("/api/v1/gate", post(api::gate))
        .route("/api/v1/recheck", post(api::recheck))
        .route("/api/v1/recheck_range", post(api::recheck_range))
        .route("/api/v1/forget", post(api::forget))
        .route("/api/v1/ack", post(api::ack))
        .route("/api/v1/accept", post(decisions::accept))
        .route("/api/v1/revoke", post(decisions::revoke))
        .route("/api/v1/pause", post(decisions::pause))
        .route("/api/v1/resume", post(decisions::resume))
        .route("/api/v1/freeze", post(decisions::freeze))
        .route("/api/v1/repair", post(decisions::repair))
        .route("/api/v1/test_alerts", post(decisions::test_alerts))
        .route("/api/v1/checks/{check}/report", get(decisions::report))
        .route("/metrics", get(metrics::export))
        .layer(middleware::from_fn_with_state(service.clone(), refuse_other_sites))
        .route("/", get(page::index))
        .route("/assets/{name}", get(page::asset))
        .route("/-/healthy", get(async || "tieout is healthy\n"))
        .route(
            "/-/ready",
            get(async |State(service): State<Arc<Service>>| service.check_leading().map(|()| "tieout is ready\n")),
        )
        .fallback(async || Error::NotFound("there is no such route".into()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::map_response(add_headers))
        .with_state(service);
    axum::serve(port, routes).await.map_err(|error| Error::Unavailable(format!("the HTTP port failed: {error}")))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge = matches!(self, Self::Unauthenticated(_)).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let mut body = json!({ "error": self.to_string() });
        if let Self::Shut(_, windows) = &self {
            body["windows"] = json!(windows);
        }
        (self.http_status(), challenge, Json(body)).into_response()
    }
}

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self> {
        Self::identify(&service.config().access, &parts.headers)
    }
}

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn refuse_other_sites(State(service): State<Arc<Service>>, request: Request, next: Next) -> Result<Response> {
    service.check_leading()?;
    check_site(request.headers(), &service.config())?;
    Ok(next.run(request).await)
}

fn check_site(headers: &HeaderMap, config: &Config) -> Result<()> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let authority_of = |url: &str| url.parse::<Uri>().ok()?.authority().cloned();
    let host = text("host").and_then(|host| host.parse::<Authority>().ok());
    let external = config.alerts.external_url.as_ref().and_then(|url| authority_of(url.expose()));

    // A page on another site can point its own name at 127.0.0.1, and then read from it as its own origin. It has no token.
    let is_ours = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            || external.as_ref().is_some_and(|external| external.host().eq_ignore_ascii_case(name))
    };
    if config.access.tokens.is_empty() && !host.as_ref().is_some_and(|host| is_ours(host.host())) {
        return Err(Error::Denied("the Host header must name a loopback address, or `alerts.external_url`".into()));
    }
    // A proxy may rewrite Host, so the browser's own word is taken first.
    let is_own_page = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => authority_of(origin).is_some_and(|origin| [host, external].contains(&Some(origin))),
        (None, None) => true,
    };
    if is_own_page { Ok(()) } else { Err(Error::Denied("a page on another site may not call this service".into())) }
}
