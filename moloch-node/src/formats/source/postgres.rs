//! PostgreSQL's log as csvlog, jsonlog or stderr, with the `AUDIT:` entries that pgaudit writes into it.
//!
//! Statements and messages may hold anything, so the public fields take only a class, a command and an object's name.

use std::borrow::Cow;

use moloch_core::{Event, Outcome};

use super::{Context, Fault, note};
use crate::formats::{json::Object, privacy, table::Table};

const SEVERITIES: [&str; 14] = [
    "LOG",
    "ERROR",
    "FATAL",
    "PANIC",
    "WARNING",
    "NOTICE",
    "INFO",
    "DEBUG",
    "DETAIL",
    "HINT",
    "STATEMENT",
    "CONTEXT",
    "QUERY",
    "LOCATION",
];

const CLASSES: [&str; 7] = ["READ", "WRITE", "FUNCTION", "ROLE", "DDL", "MISC", "MISC_SET"];

/// What the three layouts have in common.
pub struct Entry<'a> {
    time: &'a str,
    user: Option<&'a str>,
    database: Option<&'a str>,
    client: Option<&'a str>,
    severity: &'a str,
    state: Option<&'a str>,
    message: &'a str,
}

/// Whether these are the cells of csvlog, or as many as lie on a row's first line.
pub fn is_csvlog(cells: &[String]) -> bool {
    cells.len() >= 14 && begins_with_date(&cells[0]) && is_severity(&cells[11]) && cells[12].len() == 5
}

pub fn csvlog<'a>(cells: &'a [String], context: Context) -> Result<Event<'a>, Fault> {
    if !is_csvlog(cells) {
        return Err(Fault::Invalid("the row does not have the columns of PostgreSQL's csvlog"));
    }
    let cell = |at: usize| Some(cells[at].trim()).filter(|cell| !cell.is_empty());
    let client = cell(4).map(|client| client.rsplit_once(':').map_or(client, |(host, _)| host));
    let (time, severity, message) = (&cells[0], &cells[11], &cells[13]);
    Entry { time, user: cell(1), database: cell(2), client, severity, state: cell(12), message }.read(context)
}

pub fn jsonlog(record: &Object, context: Context) -> Result<Event<'static>, Fault> {
    let [time, user, database, client, severity, state, message] =
        ["timestamp", "user", "dbname", "remote_host", "error_severity", "state_code", "message"]
            .map(|name| record.text(name));
    let entry = Entry {
        time: time.as_deref().ok_or(Fault::Invalid("the record has no timestamp"))?,
        user: user.as_deref(),
        database: database.as_deref(),
        client: client.as_deref(),
        severity: severity.as_deref().filter(|it| is_severity(it)).unwrap_or("LOG"),
        state: state.as_deref(),
        message: message.as_deref().unwrap_or(""),
    };
    entry.read(context).map(Event::into_owned)
}

impl<'a> Entry<'a> {
    /// Reads a line whose `log_line_prefix` begins with the time. The user and the database are found if they are
    /// written as `%u@%d` or `user=%u,db=%d`, or in pgaudit's own example, `%m %u %d [%p]: `.
    pub fn parse(text: &'a str) -> Option<Entry<'a>> {
        let text = text.strip_prefix("< ").unwrap_or(text);
        if !begins_with_date(text) {
            return None;
        }
        let (head, message) = text.split_once(":  ")?;
        let severity_at = head.rfind([' ', ':', ']', '>'])? + 1;
        let (prefix, severity) = head.split_at(severity_at);
        let zone_at = 11 + prefix.get(11..)?.find(' ')? + 1;
        let zone_len = prefix[zone_at..].find(|it: char| !it.is_ascii_alphanumeric() && it != '+' && it != '-')?;
        let is_zone = prefix[zone_at..zone_at + zone_len].bytes().all(|letter| !letter.is_ascii_lowercase());
        if !is_severity(severity) || zone_len == 0 || !is_zone {
            return None;
        }
        let (time, rest) = prefix.split_at(zone_at + zone_len);

        let words = || rest.split([' ', ',', ':']).filter(|word| !word.is_empty());
        let named = |name| words().find_map(|word| word.strip_prefix(name));
        let pair = words().find_map(|word| word.rsplit_once('@')).or_else(|| match words().collect::<Vec<_>>()[..] {
            [user, database, pid] if pid.starts_with('[') && !user.starts_with('[') => Some((user, database)),
            _ => None,
        });
        let known = |name: Option<&'a str>| name.filter(|name| !name.is_empty() && *name != "[unknown]");
        // Amazon RDS writes the client as `host(port)`.
        let client = named("client=").or(named("host=")).or_else(|| Some(words().find_map(|it| it.split_once('('))?.0));
        Some(Entry {
            time,
            user: known(named("user=").or(pair.map(|(user, _)| user))),
            database: known(named("db=").or(pair.map(|(_, database)| database))),
            client: known(client),
            severity,
            state: None,
            message,
        })
    }

    pub fn read(&self, context: Context) -> Result<Event<'a>, Fault> {
        let mut event = Event::new("").time(context.clock.read(self.time)?);
        event.actor = self.user.map(Cow::Borrowed);
        note(&mut event, "source_ip", self.client.filter(|client| *client != "[local]"));
        // A database is named after its user by default.
        let database =
            self.database.map(|name| if self.user == Some(name) && name != "postgres" { "database" } else { name });
        event.resource = database.map(Cow::Borrowed);

        if let Some(audit) = self.message.strip_prefix("AUDIT: ").filter(|_| !self.is_error()) {
            let mut fields = Table::comma_separated(audit).into_iter().skip(3);
            let (Some(class), Some(command), Some(_), Some(object)) =
                (fields.next(), fields.next(), fields.next(), fields.next())
            else {
                return Err(Fault::Invalid("the AUDIT entry has fewer than seven fields"));
            };
            // Any session can raise a message that begins like an entry.
            if !CLASSES.contains(&&*class) || !command.bytes().all(|it| it.is_ascii_uppercase() || b" ?".contains(&it))
            {
                return Err(Fault::Invalid("the AUDIT entry's class or command is not one of pgaudit's"));
            }
            event.kind = format!("pgaudit.{class}.{command}").to_ascii_lowercase().replace(' ', "_").into();
            if class == "ROLE" && command.ends_with(" ROLE") {
                privacy::conceal(&mut event, "user", (!object.is_empty()).then(|| object.into()));
            } else if !object.is_empty() {
                event.resource = Some(object.into());
            }
            // pgaudit logs a statement as it starts, and so cannot say how it went.
            return Ok(event);
        }

        let message = self.message;
        let state_is = |class| self.state.is_some_and(|state| state.starts_with(class));
        let refused_login = self.severity == "FATAL"
            && (state_is("28") || message.contains("authentication failed") || message.starts_with("no pg_hba.conf"));
        let (kind, outcome) = match () {
            () if refused_login => ("login", Outcome::Failure),
            () if message.starts_with("connection authorized: ") => ("login", Outcome::Success),
            () if !self.is_error() => (self.severity, Outcome::Unknown),
            () if state_is("42501") || message.starts_with("permission denied") => (self.severity, Outcome::Denied),
            () => (self.severity, Outcome::Failure),
        };
        if self.severity == "FATAL" {
            // Whoever tried to connect chose the database's name.
            event.resource = event.resource.map(|_| "database".into());
        }
        if kind == "login" && event.actor.is_none() {
            let named = message.split_once("user=").or_else(|| message.split_once("user \""));
            event.actor = named.and_then(|(_, rest)| rest.split([' ', '"']).next()).map(Cow::Borrowed);
        }
        event.kind = ["postgres.", &kind.to_ascii_lowercase()].concat().into();
        Ok(event.outcome(outcome))
    }

    fn is_error(&self) -> bool {
        matches!(self.severity, "ERROR" | "FATAL" | "PANIC")
    }
}

fn begins_with_date(text: &str) -> bool {
    matches!(text.as_bytes(), [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b' ', _, _, b':', ..])
}

fn is_severity(word: &str) -> bool {
    SEVERITIES.contains(&word)
}
