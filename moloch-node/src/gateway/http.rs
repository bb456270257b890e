//! The gateway's routes: each shipper's own protocol around the one way in.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::{Query, Request, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::prelude::*;
use moloch_core::Error;
use serde_json::json;

use super::{
    Gateway,
    decode::{self, MAX_BODY_BYTES},
    intake::{Delivery, Tally, unwritten},
    tokens::Credential,
};
use crate::{
    formats::{Format, Mapping, Options},
    net::{Access, Fault, JSON, Operation, Routes, TEXT},
};

const PROTOBUF: &str = "application/x-protobuf";
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const ONCE: [&str; 3] = ["header", "Idempotency-Key", "With the same token and body, records nothing a second time."];

const EVENTS: Operation = Operation {
    path: "/v1/events",
    summary: "Records a log in any format that `moloch import` reads, a Kubernetes EventList included.",
    access: Access::Token,
    takes: &[JSON, "application/x-ndjson", "text/csv", TEXT],
    gives: JSON,
    parameters: &[
        ONCE,
        ["query", "format", "The format, in place of recognising it."],
        ["query", "map", "FIELD=SOURCE, for other JSON or CSV. It may be repeated."],
        ["query", "zone", "The zone of times that name none."],
        ["query", "year", "The year of the first record, for times that name none."],
    ],
};

#[derive(Clone, Copy)]
enum Route {
    Events,
    Otlp { is_protobuf: bool },
    Hec(Option<Format>),
}

impl Gateway {
    pub fn routes(self: &Arc<Self>) -> Routes {
        let post = |path, summary, takes| Operation { path, summary, takes, parameters: &[ONCE], ..EVENTS };
        let logs = post("/v1/logs", "OTLP/HTTP logs. The answer has the request's media type.", &[PROTOBUF, JSON]);
        let mut routes = Routes::new().add(EVENTS, events).add(logs, otlp);
        for path in ["/services/collector", "/services/collector/event", "/services/collector/event/1.0"] {
            let handler = |gateway, request| hec(gateway, request, Some(Format::Hec));
            routes = routes.add(post(path, "Splunk HEC events.", &[JSON]), handler).answering_options(path);
        }
        for path in ["/services/collector/raw", "/services/collector/raw/1.0"] {
            routes =
                routes.add(post(path, "Splunk HEC lines.", &[TEXT]), |gateway, request| hec(gateway, request, None));
        }
        for path in ["/services/collector/health", "/services/collector/health/1.0"] {
            routes = routes.add(Operation::get(path, "Splunk HEC's health check.", Access::Open, JSON), hec_health);
        }
        routes.with_state(self.clone())
    }

    /// Most shippers drop what is refused, so each refusal is counted.
    async fn take(self: &Arc<Self>, request: Request, route: Route) -> Result<Tally, Fault> {
        let outcome = self.admit(request, route).await;
        let is_refusal = |fault: &Fault| fault.status.is_client_error() && fault.status != StatusCode::REQUEST_TIMEOUT;
        if outcome.as_ref().is_err_and(is_refusal) {
            self.front.metrics.gateway_refusals.add(1);
        }
        outcome
    }

    /// Checks the token before it reads any of the body.
    async fn admit(self: &Arc<Self>, request: Request, route: Route) -> Result<Tally, Fault> {
        let (head, body) = request.into_parts();
        let sender = credential(&head.headers).map(|shown| self.tokens.sender(shown)).transpose().map_err(unwritten)?;
        let denied = || Error::Denied("this takes a token from `moloch token new` that is in force".into());
        let mut sender = sender.flatten().ok_or_else(denied)?;
        let compression = decode::named(text(&head.headers, header::CONTENT_ENCODING))?;
        let key = head.headers.get(IDEMPOTENCY_KEY).filter(|key| !key.is_empty());
        let (idempotency_key, (options, mut marks)) =
            (key.map(|key| key.as_bytes().to_vec()), self.parameters(&head.uri, route)?);
        // What a token fixes stands, whatever its sender says.
        marks.retain(|name, _| sender.marks.iter().all(|(fixed, _)| fixed != name));
        if !marks.is_empty() {
            sender = Arc::new(Arc::unwrap_or_clone(sender).marking(marks)?);
        }
        // Its headers pin the connection's buffer, which could not be used again for the body.
        drop(head);
        let (body, lease) = self.front.receive(body, MAX_BODY_BYTES).await?;
        let is_protobuf = matches!(route, Route::Otlp { is_protobuf: true });
        self.deliver(Delivery { sender, body, lease, compression, is_protobuf, options, idempotency_key }).await
    }

    /// How to read the body, and attributes for each event. A parameter is never ignored, since its sender relies on it.
    fn parameters(&self, uri: &Uri, route: Route) -> Result<(Options, BTreeMap<String, String>), Fault> {
        let (mut options, mut flags, mut marks) = (self.options.clone(), Vec::new(), BTreeMap::new());
        options.format = match route {
            Route::Events => None,
            Route::Otlp { .. } => Some(Format::Otlp),
            Route::Hec(format) => format,
        };
        for (name, value) in Query::<Vec<(String, String)>>::try_from_uri(uri).map_err(Fault::input)?.0 {
            match (route, name.as_str()) {
                (Route::Events, "format") => options.format = Some(value.parse().map_err(Fault::input)?),
                (Route::Events, "zone") => options.zone = Some(super::zone(&value)?),
                (Route::Events, "year") => {
                    options.year = Some(value.parse().map_err(|_| Fault::input("the year is not a number"))?)
                }
                (Route::Events, "map") => flags.push(value),
                (Route::Hec(_), "host" | "index" | "source" | "sourcetype" | "time") => {
                    marks.insert(format!("hec.{name}"), value);
                }
                // These ask nothing of the records. Kubernetes sends the first.
                (Route::Events, "timeout") | (Route::Hec(_), "channel" | "auto_extract_timestamp") => {}
                (_, "policy") => return Err(Fault::input("a token has its policy: see `moloch token new --policy`")),
                _ => return Err(Fault::input("the URL has a parameter that this route does not take")),
            }
        }
        options.mapping = (!flags.is_empty()).then(|| Mapping::from_flags(&flags)).transpose().map_err(Fault::input)?;
        Ok((options, marks))
    }
}

async fn events(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Json<Tally>, Fault> {
    gateway.take(request, Route::Events).await.map(Json)
}

/// `google.rpc.Status`, as OTLP reports a failure.
#[derive(prost::Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

async fn otlp(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let is_protobuf = text(request.headers(), header::CONTENT_TYPE).contains("protobuf");
    let protobuf = |bytes: Vec<u8>| ([(header::CONTENT_TYPE, PROTOBUF)], bytes);
    // OTLP's senders drop their records on a 408.
    let retried = |fault: Fault| match fault.status {
        StatusCode::REQUEST_TIMEOUT => fault.with_status(StatusCode::SERVICE_UNAVAILABLE),
        _ => fault,
    };
    match gateway
        .take(request, Route::Otlp { is_protobuf })
        .await
        .map_err(|fault| (fault.message.clone(), retried(fault)))
    {
        Ok(_) if is_protobuf => protobuf(Vec::new()).into_response(),
        Ok(_) => Json(json!({})).into_response(),
        Err((message, fault)) if is_protobuf => {
            fault.answer(protobuf(prost::Message::encode_to_vec(&Status { message })))
        }
        Err((message, fault)) => fault.answer(Json(json!({"message": message}))),
    }
}

async fn hec(State(gateway): State<Arc<Gateway>>, request: Request, format: Option<Format>) -> Response {
    let Err(fault) = gateway.take(request, Route::Hec(format)).await else {
        return Json(json!({"text": "Success", "code": 0})).into_response();
    };
    let code = match fault.status {
        StatusCode::UNAUTHORIZED => 3,
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::REQUEST_TIMEOUT => 9,
        _ => 6,
    };
    let body = Json(json!({"text": fault.message, "code": code}));
    fault.answer(body)
}

async fn hec_health(State(gateway): State<Arc<Gateway>>) -> Response {
    match gateway.is_failing() {
        false => Json(json!({"text": "HEC is healthy", "code": 17})).into_response(),
        true => {
            let fault = Fault::unavailable("HEC is unhealthy: it cannot write");
            let body = Json(json!({"text": fault.message, "code": 18}));
            fault.answer(body)
        }
    }
}

/// The token after `Bearer` or `Splunk`, or the password of `Basic`, for shippers that can send nothing else.
fn credential(headers: &HeaderMap) -> Option<Credential> {
    let (scheme, shown) = text(headers, header::AUTHORIZATION).split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(shown.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(Credential::bearer);
    }
    let is_known = ["bearer", "splunk"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    is_known.then(|| Credential::bearer(shown.trim().as_bytes()))
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
