//! AWS CloudTrail, by its "record contents" reference: as delivered to a bucket, and as `LookupEvents` returns it.

use moloch_core::{Event, Outcome};

use super::{Context, Fault, note};
use crate::formats::{
    json::{Json, Object},
    privacy,
};

pub fn read<'a>(record: &Object<'a>, context: Context) -> Result<Event<'a>, Fault> {
    let Some(inner) = record.member("CloudTrailEvent") else { return event(record, context) };
    let text = inner.string().unwrap_or(inner.raw.into());
    let inner = Object::parse(&text).map_err(|_| Fault::Invalid("CloudTrailEvent does not hold a JSON object"))?;
    event(&inner, context).map(Event::into_owned)
}

fn event<'a>(record: &Object<'a>, context: Context) -> Result<Event<'a>, Fault> {
    let source = record.first(&["eventSource", "insightDetails.eventSource"]);
    let name = record.first(&["eventName", "insightDetails.eventName"]);
    let (source, name) = source.zip(name).ok_or(Fault::Invalid("the record has no eventSource or no eventName"))?;
    let service = source.strip_suffix(".amazonaws.com").unwrap_or(&source);
    let mut event = Event::new([service, ".", &name].concat()).time(context.time(record, &["eventTime"])?);

    let names = ["arn", "userName", "principalId", "invokedBy", "onBehalfOf.userId", "accountId"];
    event.actor = record.object("userIdentity").first(&names).or_else(|| record.text("userName"));
    note(&mut event, "source_ip", record.text("sourceIPAddress"));

    let error = record.first(&["errorCode", "errorMessage"]);
    event.outcome = match &error {
        Some(_) if name == "ConsoleLogin" => Outcome::Failure,
        Some(code) if is_refusal(code) => Outcome::Denied,
        Some(_) => Outcome::Failure,
        // Signing in and switching roles report a failure under their own name.
        None if service == "signin"
            && record.object("responseElements").text(&name).is_some_and(|it| it == "Failure") =>
        {
            Outcome::Failure
        }
        None => Outcome::Success,
    };
    note(&mut event, "error", error);

    let resources = record.member("resources").into_iter().flat_map(Json::elements);
    match resources.filter_map(Json::object).find_map(|resource| resource.first(&["ARN", "arn", "ARNPrefix"])) {
        Some(arn) if names_person(&arn) => privacy::conceal(&mut event, "user", Some(arn)),
        arn => event.resource = arn.or(Some(source)),
    }
    Ok(event)
}

fn is_refusal(code: &str) -> bool {
    ["AccessDenied", "Unauthorized", "Forbidden", "AuthorizationError"].iter().any(|word| code.contains(word))
}

/// A role's session and an MFA device are named after their person by default.
pub fn names_person(arn: &str) -> bool {
    let mut parts = arn.as_bytes().splitn(6, |&byte| byte == b':');
    if parts.nth(2) == Some(b"s3") {
        return false;
    }
    let kinds = ["user/", "assumed-role/", "federated-user/", "mfa/", "sms-mfa/", "u2f/"];
    parts.nth(2).is_some_and(|resource| kinds.iter().any(|kind| resource.starts_with(kind.as_bytes())))
}
