//! What the records of each format mean.
//!
//! A record is known by members or a header that only its format has, so one input may mix formats. Every event
//! but one of Moloch's own then passes through [`privacy::scrub`].

pub mod auditd;
mod carriers;
mod cloudtrail;
pub mod container;
mod kubernetes;
mod logins;
mod microsoft;
pub mod moloch;
pub mod postgres;
mod services;
mod standards;
pub mod syslog;

use std::borrow::Cow;

use moloch_core::{Event, Field, Fields, Outcome, Time, Value};

use super::{
    Format,
    calendar::Reached,
    clock::Clock,
    json::{Json, Object},
    otlp, privacy,
};

/// How many envelopes may be around a record.
const MAX_ENVELOPES: u8 = 3;

/// A record that was understood.
pub struct Read<'a> {
    pub format: Format,
    pub event: Event<'a>,
    /// The event has its metadata already. Otherwise the record is to be its metadata.
    pub own_metadata: bool,
}

/// Why a record was not understood. No message quotes a value.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// It is of no known format.
    #[error("{0}")]
    Unknown(Cow<'static, str>),
    /// It is of this format, but something in it is wrong.
    #[error("{1}")]
    Invalid(Format, Cow<'static, str>),
    /// It is of this format, and an option must say how to read its time.
    #[error("{1}")]
    Ambiguous(Format, &'static str),
}

/// A [`Problem`] within a format.
#[derive(Clone, Copy)]
pub enum Fault {
    Invalid(&'static str),
    Ambiguous(&'static str),
}

/// What a record is read with.
#[derive(Clone, Copy)]
pub struct Context<'c> {
    pub clock: &'c Clock,
    pub reached: Reached,
    /// PostgreSQL's `log_line_prefix`, if the user stated it.
    pub line_prefix: Option<&'c str>,
    /// The policy leaves the resource public.
    pub shows_resource: bool,
    envelopes: u8,
}

/// The format of a JSON record, or of a table with this header.
pub fn identify(record: &Object) -> Option<Format> {
    let has = |name| record.has(name);
    let any = |names: &[&str]| names.iter().any(|name| record.has(name));
    Some(match () {
        () if has("eventTime") && (has("eventSource") && has("eventName") || has("insightDetails")) => {
            Format::CloudTrail
        }
        () if has("CloudTrailEvent") => Format::CloudTrail,
        () if has("auditID") && has("verb") => Format::Kubernetes,
        () if has("protoPayload") || has("protopayload_auditlog") => Format::Gcp,
        () if has("eventType") && has("published") => Format::Okta,
        () if has("specversion") => Format::CloudEvents,
        () if has("class_uid") => Format::Ocsf,
        () if has("resourceLogs") => Format::Otlp,
        () if has("AuditData") || has("Operation") && any(&microsoft::OFFICE_TIMES) => Format::Microsoft365,
        () if microsoft::is_azure(record) => Format::Azure,
        () if has("error_severity") && has("message") => Format::PgAudit,
        () if has("request") && services::is_vault(record) => Format::Vault,
        () if has("action") && any(&["created_at", "@timestamp"]) && services::is_github(record) => Format::GitHub,
        () if has("type") && moloch::is_own(record) => Format::Moloch,
        () if has("event") && carriers::is_hec(record) => Format::Hec,
        () if syslog::is_in_parts(record) => Format::Syslog,
        () => return carriers::inner_format(record),
    })
}

/// Reads a record as the given format, or as whichever it is.
pub fn read<'a>(text: &'a str, forced: Option<Format>, context: Context) -> Result<Read<'a>, Problem> {
    // Joining files leaves a byte-order mark at the start of a line, and a power cut leaves zeros.
    let text = text.trim_start_matches(['\u{feff}', '\0']).trim_ascii_start();
    let may_be = |format| forced.is_none_or(|forced| forced == format);
    if text.starts_with('{') {
        return read_object(&parse(text)?, forced, context);
    }
    if may_be(Format::Auditd) && auditd::Header::parse(text).is_some() {
        return finish(Format::Auditd, auditd::read(text), context);
    }
    if let Some(inner) = container::read(text, context).filter(|inner| may_be(inner.format)) {
        return Ok(inner);
    }
    if let Some(entry) = may_be(Format::PgAudit).then(|| postgres::Entry::parse(text, context)).flatten() {
        return finish(Format::PgAudit, entry.read(context), context);
    }
    // sudo's own file wraps its lines at spaces.
    if may_be(Format::Syslog) && text.contains(syslog::WRAP) && syslog::is_sudo_file(text) {
        return read(&text.replace(syslog::WRAP, " "), forced, context).map(Read::into_owned);
    }
    if let Some(line) = (may_be(Format::Syslog) || may_be(Format::GitHub)).then(|| syslog::Line::parse(text)).flatten()
    {
        return line.read(context);
    }
    let quoted = text.starts_with('"').then(|| serde_json::from_str::<String>(text).ok()).flatten();
    if let Some(inner) = quoted.and_then(|text| carried(&text, Format::Json, context)) {
        return Ok(inner);
    }
    if auditd::is_interpreted(text) {
        return Err(Problem::Unknown(
            "`ausearch -i` writes times in a local form; export with `ausearch --raw`".into(),
        ));
    }
    Err(unknown(forced))
}

pub fn parse(text: &str) -> Result<Object<'_>, Problem> {
    Object::parse(text).map_err(|invalid| Problem::Unknown(invalid.to_string().into()))
}

pub fn read_object<'a>(record: &Object<'a>, forced: Option<Format>, context: Context) -> Result<Read<'a>, Problem> {
    let may_be = |format| forced.is_none_or(|forced| forced == format);
    let format = match forced {
        Some(Format::Moloch) if record.has("type") => Format::Moloch,
        Some(Format::Hec) if record.has("event") => Format::Hec,
        _ => identify(record).filter(|&it| it == Format::Json || may_be(it)).ok_or_else(|| unknown(forced))?,
    };
    let event = match format {
        Format::Moloch => return moloch::read(record, context),
        Format::Otlp => return otlp::read(record, context),
        Format::Hec => return carriers::hec(record, context),
        Format::Json => {
            return carriers::unwrap(record, context).filter(|it| may_be(it.format)).ok_or_else(|| unknown(forced));
        }
        Format::Syslog => return syslog::journal(record, context),
        Format::CloudTrail => cloudtrail::read(record, context),
        Format::Kubernetes => kubernetes::read(record, context),
        Format::GitHub => services::github(record, context),
        Format::Okta => services::okta(record, context),
        Format::Gcp => services::gcp(record, context),
        Format::Vault => services::vault(record, context),
        Format::Azure => microsoft::azure(record, context),
        Format::Microsoft365 => microsoft::office(record, context),
        Format::Ocsf => standards::ocsf(record, context),
        Format::CloudEvents => standards::cloud_event(record, context),
        Format::PgAudit => postgres::jsonlog(record, context),
        Format::Auditd | Format::Csv => return Err(unknown(forced)),
    };
    finish(format, event, context)
}

/// The event for a record inside an envelope of the given format, if the record is of a known format.
pub fn carried(text: &str, format: Format, context: Context) -> Option<Read<'static>> {
    let context = Context { envelopes: context.envelopes + 1, ..context };
    let mut inner = (context.envelopes <= MAX_ENVELOPES).then(|| read(text.trim_end(), None, context).ok())??;
    // A program that logs through a shipper did not choose its `type` as a public field.
    if inner.format == Format::Moloch && !privacy::is_type(&inner.event.kind) {
        return None;
    }
    // The envelope is the record, so it is the metadata.
    inner.event.metadata = Cow::Borrowed(&[]);
    let format = if format == Format::Json { inner.format } else { format };
    Some(Read { format, own_metadata: false, ..inner }.into_owned())
}

pub fn finish<'a>(format: Format, event: Result<Event<'a>, Fault>, context: Context) -> Result<Read<'a>, Problem> {
    let mut event = event.map_err(|fault| fault.about(format))?;
    privacy::scrub(&mut event, context);
    Ok(Read { format, event, own_metadata: false })
}

fn unknown(forced: Option<Format>) -> Problem {
    Problem::Unknown(match forced {
        Some(format) => format!("not a record of the format {format}").into(),
        None => "not a record of a known format".into(),
    })
}

/// The outcome that a common word or an HTTP status stands for.
pub fn outcome(word: &str) -> Option<Outcome> {
    Some(match &*word.trim().to_ascii_lowercase() {
        "success" | "successful" | "succeeded" | "ok" | "true" | "yes" | "allow" | "allowed" | "pass" | "passed"
        | "complete" | "completed" | "resolved" => Outcome::Success,
        "failure" | "fail" | "failed" | "error" | "false" | "no" | "timeout" | "canceled" | "cancelled"
        | "partiallysucceeded" => Outcome::Failure,
        "denied" | "deny" | "forbidden" | "blocked" | "rejected" | "refused" => Outcome::Denied,
        "pending" | "start" | "started" | "accept" | "accepted" | "in progress" | "inprogress" => Outcome::Pending,
        "unknown" => Outcome::Unknown,
        other => return other.parse().ok().filter(|code| (100..600).contains(code)).map(http_outcome),
    })
}

fn http_outcome(status: i64) -> Outcome {
    match status {
        403 => Outcome::Denied,
        100..400 => Outcome::Success,
        400.. => Outcome::Failure,
        _ => Outcome::Unknown,
    }
}

/// Adds a text attribute, if there is a value for it.
pub fn note<'a>(event: &mut Event<'a>, name: &'static str, value: Option<impl Into<Cow<'a, str>>>) {
    if let Some(value) = value.map(Into::into).filter(|value| !value.is_empty()) {
        event.attributes.push((name.into(), Value::Text(value)));
    }
}

/// An integer as itself, a string as its text, and anything else as its JSON.
pub fn attribute_value(json: Json<'_>) -> Value<'_> {
    json.integer().map_or_else(|| Value::Text(json.text().or(json.string()).unwrap_or(json.raw.into())), Value::Integer)
}

impl Read<'_> {
    pub fn into_owned(self) -> Read<'static> {
        Read { format: self.format, event: self.event.into_owned(), own_metadata: self.own_metadata }
    }
}

impl Fault {
    pub fn about(self, format: Format) -> Problem {
        match self {
            Fault::Invalid(why) => Problem::Invalid(format, why.into()),
            Fault::Ambiguous(why) => Problem::Ambiguous(format, why),
        }
    }
}

impl<'c> Context<'c> {
    pub fn new(clock: &'c Clock, reached: Reached, line_prefix: Option<&'c str>, public: Fields) -> Context<'c> {
        Context { clock, reached, line_prefix, shows_resource: public.contains(Field::Resource), envelopes: 0 }
    }

    /// The time at the first of these paths to have one. The format requires it.
    fn time(self, record: &Object, paths: &[&str]) -> Result<Time, Fault> {
        self.clock.read(&record.first(paths).ok_or(Fault::Invalid("the record has no time"))?)
    }
}
