//! `moloch serve`: events as JSON, from a reader's machine, for programs in any language.
//!
//! A token's expression is a boundary. Nothing in an answer, its cursor or its error depends on an event outside that.

mod answers;
mod parameters;
mod similar;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use moloch_core::{
    Error, Event, Home, Key, Outcome, Reader, Result, Writer, remote::api::MEDIA_TYPE, similar::private::Step,
};
use moloch_protocol::error::DeniedReason;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    config::Config,
    net::{Access, Fault, Frontend, JSON, Metrics, Operation, Peer, Routes, Service, TEXT, blocking, may_log},
    tokens::{Credential, Sender, Tokens},
};
use answers::{Answer, Question};
use parameters::Parameters;
use similar::Indexes;

/// How many requests are worked on at once, and how long another waits for its turn.
const TURNS: usize = 4;
const TURN_WAIT: Duration = Duration::from_secs(10);
/// The type of the events that record reads.
const READ: &str = "audit.read";

const WHERE: [&str; 3] =
    ["query", "where", "A condition as for `moloch query --where`. It can only narrow the token's."];
const EVENTS: Operation = Operation {
    parameters: &[
        WHERE,
        ["query", "limit", "The most events in the page, from 1 to 10,000. The default is 100."],
        ["query", "cursor", "That of the page before."],
        ["query", "order", "`oldest`, the default, or `newest`: by the order of the log."],
    ],
    schemas: Some(include_str!("events.schema.json")),
    ..Operation::get(
        "/v1/events",
        "A page of events. It may be short or empty while it has a cursor.",
        Access::Token,
        JSON,
    )
};
const COUNT: Operation = Operation {
    parameters: &[
        WHERE,
        ["query", "by", "Keys, with commas between them, as for `moloch query --count-by`."],
        ["query", "bucket", "A period such as 5min or 1d, which becomes the first key."],
        ["query", "sum", "Attributes or paths to add up, with commas between them."],
        ["query", "top", "Only this many of the largest groups. An answer has at most 10,000."],
    ],
    schemas: Some(include_str!("count.schema.json")),
    ..Operation::get("/v1/count", "How many events there are, in all and in groups.", Access::Token, JSON)
};
const PROOF: Operation = Operation {
    parameters: &[
        ["path", "index", "The event's."],
        ["query", "reveal", "The fields and attributes to show, with commas between them. The default is every field."],
    ],
    ..Operation::get(
        "/v1/events/{index}/proof",
        "A proof of one event, for `moloch verify`.",
        Access::Token,
        "application/octet-stream",
    )
};
const SIMILAR: [(Step, &str); 3] = [
    (Step::Index, "For `moloch similar --via`: brings the token's index of activities up to date, and describes it."),
    (Step::Scores, "For `moloch similar --via`: scores every activity against an encrypted query."),
    (Step::Rows, "For `moloch similar --via`: fetches activities without learning which."),
];

struct Api {
    frontend: Arc<Frontend>,
    tokens: Tokens,
    reader: Reader,
    recorder: Option<Recorder>,
    turns: Arc<Semaphore>,
    count_time: Duration,
    indexes: Arc<Indexes>,
}

/// Records reads. A writer that has failed is replaced.
struct Recorder {
    key: Arc<Key>,
    writer: Mutex<Option<Writer>>,
}

/// Starts the API, which takes the read tokens of `home`.
pub(crate) fn start(home: &Home, reader: Reader, writer_key: Option<Arc<Key>>, config: &Config) -> Result<Service> {
    let mut service = Service::new(home, config)?;
    let recorder = writer_key
        .map(|key| Ok::<_, Error>(Recorder { writer: Some(Writer::new(reader.client(), key.clone())?).into(), key }));
    let api = Arc::new(Api {
        frontend: service.frontend.clone(),
        tokens: Tokens::of(home, config),
        recorder: recorder.transpose()?,
        indexes: Indexes::start(reader.clone(), (config.serve.similar_mib.get() as usize) << 20),
        reader,
        turns: Arc::new(Semaphore::new(TURNS)),
        count_time: Duration::from_secs(config.serve.count_seconds.get().into()),
    });
    let mut routes = Routes::new()
        .add(EVENTS, |State(api), headers, uri| serve(api, headers, uri, EVENTS, |question| question.events()))
        .add(COUNT, |State(api), headers, uri| serve(api, headers, uri, COUNT, |question| question.count()))
        .add(PROOF, |State(api), Path(index): Path<String>, headers, uri| {
            serve(api, headers, uri, PROOF, move |question| question.proof(&index))
        })
        .add(Operation::get("/healthz", "200 while the chain can be read, else 503.", Access::Open, TEXT), health)
        .add(Metrics::OPERATION, metrics);
    for (step, summary) in SIMILAR {
        let operation =
            Operation { takes: &[MEDIA_TYPE], ..Operation::get(step.path(), summary, Access::Token, MEDIA_TYPE) };
        routes = routes
            .add(operation, move |State(api), headers, uri, body| similar(api, headers, uri, (step, operation), body));
    }
    service.serve(config.serve.listen, routes.with_state(api).finish())?;
    Ok(service)
}

async fn health(State(api): State<Arc<Api>>) -> Result<&'static str, Fault> {
    blocking(move || api.reader.client().sync().map(|_| "ok\n").map_err(withheld)).await
}

async fn metrics(State(api): State<Arc<Api>>, Extension(peer): Extension<Peer>) -> Result<impl IntoResponse, Fault> {
    let mut text = api.frontend.exposition(peer)?;
    text.add("api_reads", "Requests that the read API has answered", &api.frontend.metrics.queries);
    Ok::<_, Fault>(text)
}

async fn similar(
    api: Arc<Api>,
    headers: HeaderMap,
    uri: Uri,
    (step, operation): (Step, Operation),
    body: Body,
) -> Result<Response, Fault> {
    // A stranger's body is not worth receiving.
    api.holder(&headers)?;
    let (request, _lease) = api.frontend.receive(body, step.max_request_bytes()).await?;
    let indexes = api.indexes.clone();
    serve(api, headers, uri, operation, move |question| indexes.answer(question, step, &request)).await
}

async fn serve(
    api: Arc<Api>,
    headers: HeaderMap,
    uri: Uri,
    operation: Operation,
    answer: impl FnOnce(&Question<'_>) -> Result<Answer, Fault> + Send + 'static,
) -> Result<Response, Fault> {
    let holder = api.holder(&headers)?;
    let busy = || Fault::unavailable("the server is busy with other reads");
    let turn = timeout(TURN_WAIT, api.turns.clone().acquire_owned()).await.map_err(|_| busy())?;
    blocking(move || {
        let parameters = Parameters::of(&uri, &operation)?;
        let question =
            Question { reader: &api.reader, holder: &holder, parameters: &parameters, count_time: api.count_time };
        let Answer { body, events } = answer(&question)?;
        let mut lease = api.frontend.budget.lease();
        lease.grow(body.len())?;
        drop(turn);
        if let Some(events) = events {
            api.record(&holder, &uri, events).map_err(withheld)?;
        }
        api.frontend.metrics.queries.inc();
        let headers = [
            (header::CONTENT_TYPE, operation.gives),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        Ok((headers, lease.holding(body)).into_response())
    })
    .await
}

impl Api {
    fn holder(&self, headers: &HeaderMap) -> Result<Arc<Sender>, Fault> {
        let shown = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let holder = token.map(|token| self.tokens.sender(Credential::reader(token.as_bytes()))).transpose();
        let denied = "this takes a token from `moloch token new --read` that is in force";
        Ok(holder.map_err(withheld)?.flatten().ok_or_else(|| Error::new(DeniedReason::BadCredential, denied))?)
    }

    fn record(&self, holder: &Sender, uri: &Uri, events: u64) -> Result<()> {
        let Some(Recorder { key, writer }) = &self.recorder else { return Ok(()) };
        let known = writer.lock().clone();
        let own = match known {
            Some(own) => own,
            None => writer.lock().insert(Writer::new(self.reader.client(), key.clone())?).clone(),
        };
        let read = Event::new(READ).actor(&*holder.name).resource(uri.path()).outcome(Outcome::Success);
        let read = read.attribute("events", events as i64).metadata(uri.query().unwrap_or_default().as_bytes());
        own.append(&read).map(drop).inspect_err(|_| *writer.lock() = None)
    }
}

/// The words of a failure of the chain may name events outside the token's boundary, so only the log gets them.
fn withheld(error: Error) -> Fault {
    if may_log() {
        tracing::error!(%error, "a read failed");
    }
    let fault = Fault::unavailable("the server cannot read or record this now: its log says why");
    if matches!(error, Error::Check(_)) { fault.with_status(StatusCode::INTERNAL_SERVER_ERROR) } else { fault }
}
