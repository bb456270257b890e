//! The header of a syslog message: RFC 5424, RFC 3164 with or without its priority, and rsyslog's file format.
//! The journal's JSON export is read here too, since it has the same parts.

use std::borrow::Cow;

use jiff::{civil, fmt::strtime::BrokenDownTime};
use moloch_core::{Event, Time};

use super::{Context, Fault, Problem, Read, carried, finish, logins, note};
use crate::formats::{Format, json::Object, privacy};

/// Programs that log without a process id. `logger` does too, under the name of the person who ran it, so any other
/// such tag is sealed.
const KNOWN_PROGRAMS: &str = "kernel sudo su sshd systemd systemd-logind rsyslogd syslogd syslog-ng login passwd \
    chpasswd useradd userdel usermod groupadd groupdel gpasswd cron CRON crond audit auditd audispd polkitd pkexec \
    dhclient dhcpd ntpd dbus-daemon runuser unix_chkpwd github_audit nginx haproxy vault postgres";

pub struct Line<'a> {
    stamp: Option<Stamp<'a>>,
    host: Option<&'a str>,
    program: Option<&'a str>,
    has_pid: bool,
    message: &'a str,
}

enum Stamp<'a> {
    Full(&'a str),
    /// RFC 3164's, to which some devices add a year.
    Short {
        month: i8,
        day: i8,
        time: civil::Time,
        year: Option<i16>,
    },
}

/// The month of a message whose time has no year.
pub fn month(record: &[u8]) -> Option<i8> {
    let text = record.utf8_chunks().next()?.valid();
    match short_stamp(after_priority(text).unwrap_or(text))? {
        (Stamp::Short { month, year: None, .. }, _) => Some(month),
        _ => None,
    }
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Option<Line<'a>> {
        let priority = after_priority(text);
        if let Some(line) = priority.and_then(|rest| rest.strip_prefix("1 ")).and_then(Line::structured) {
            return Some(line);
        }
        let text = priority.unwrap_or(text).trim_start_matches(' ');
        let (stamp, rest) = match short_stamp(text).or_else(|| full_stamp(text)) {
            Some((stamp, rest)) => (Some(stamp), rest.trim_start_matches(' ')),
            None => (None, priority?),
        };
        // A local sender leaves the host out, and without a time there is no header to hold one.
        let (host, rest) = match word(rest) {
            (host, after) if stamp.is_some() && tag(rest).is_none() => (Some(host).filter(|it| !it.is_empty()), after),
            _ => (None, rest),
        };
        let tagged = tag(rest).or_else(|| tag(after_facility(rest)?));
        if priority.is_none() && matches!(stamp, Some(Stamp::Full(_))) {
            // Almost any log begins with such a time, so the rest must be syslog's too.
            let levels = ["trace", "debug", "info", "notice", "warn", "warning", "error", "fatal", "critical"];
            let is_host = |host: &&str| {
                host.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:".contains(&it))
                    && !levels.iter().any(|level| level.eq_ignore_ascii_case(host))
            };
            host.filter(is_host)?;
            tagged.map(|_| ()).or(rest.starts_with("-- MARK").then_some(()))?;
        }
        let (program, has_pid, message) =
            tagged.map_or((None, false, rest), |(name, pid, text)| (Some(name), pid, text));
        Some(Line { stamp, host, program, has_pid, message })
    }

    /// What follows the version in RFC 5424.
    fn structured(mut rest: &'a str) -> Option<Line<'a>> {
        let mut fields = [None; 5];
        for field in &mut fields {
            let (value, after) = rest.split_once(' ')?;
            (*field, rest) = (Some(value).filter(|value| *value != "-"), after);
        }
        let [stamp, host, program, pid, _] = fields;
        let message = after_structured_data(rest).trim_start_matches([' ', '\u{feff}']);
        Some(Line { stamp: stamp.map(Stamp::Full), host, program, has_pid: pid.is_some(), message })
    }

    pub fn read(&self, context: Context) -> Result<Read<'a>, Problem> {
        let time =
            || self.stamp.as_ref().map(|it| it.time(context).map_err(|fault| fault.about(Format::Syslog))).transpose();
        // Any local program can write to syslog, so it may not choose its own public fields as a `moloch` record does.
        let carries = self.message.starts_with(['{', 't', 'n']) || self.program == Some("postgres");
        let inner = carries.then(|| carried(self.message, Format::Json, context)).flatten();
        if let Some(mut inner) = inner.filter(|inner| !matches!(inner.format, Format::Moloch | Format::Hec)) {
            if inner.event.time.is_none() {
                inner.event.time = time()?;
            }
            // GitHub Enterprise Server has no other way to send its log.
            let format = if inner.format == Format::GitHub { Format::GitHub } else { Format::Syslog };
            return Ok(Read { format, ..inner });
        }

        let program =
            self.program.map(|path| path.strip_prefix('/').and_then(|it| it.rsplit('/').next()).unwrap_or(path));
        // Older versions of PAM put the module in the tag, as in `sshd(pam_unix)`.
        let pam_service = program.and_then(|name| name.strip_suffix("(pam_unix)"));
        let program = pam_service
            .or(program)
            .map(|name| if matches!(name, "sshd-session" | "sshd-auth") { "sshd" } else { name });
        let is_public = |name: &&str| {
            name.split('/').all(privacy::is_identifier)
                && name.len() <= 64
                && (self.has_pid || KNOWN_PROGRAMS.split_ascii_whitespace().any(|known| known == *name))
        };
        let public = program.filter(is_public);

        let mut event = Event::new("");
        let (message, repeats) = repeated(self.message).map_or((self.message, None), |(text, n)| (text, Some(n)));
        let kind = logins::read(program.unwrap_or(""), pam_service.is_some(), message.trim(), &mut event);
        let kind = kind.unwrap_or("message");
        event.kind = [public.unwrap_or("syslog"), ".", kind].concat().into();
        event.time = time()?;
        event.resource = self.host.map(Cow::Borrowed);
        note(&mut event, "program", program.filter(|_| public.is_none()));
        event.attributes.extend(repeats.map(|count| ("repeated".into(), count.into())));
        finish(Format::Syslog, Ok(event))
    }
}

/// Reads an entry of `journalctl --output json`.
pub fn journal(entry: &Object, context: Context) -> Result<Read<'static>, Problem> {
    let (stamp, host) = (entry.text("__REALTIME_TIMESTAMP"), entry.text("_HOSTNAME"));
    let (program, message) = (entry.first(&["SYSLOG_IDENTIFIER", "_COMM"]), entry.text("MESSAGE"));
    let line = Line {
        stamp: stamp.as_deref().map(Stamp::Full),
        host: host.as_deref(),
        program: program.as_deref(),
        has_pid: entry.has("SYSLOG_PID") || program == entry.text("_COMM"),
        message: message.as_deref().unwrap_or(""),
    };
    line.read(context).map(Read::into_owned)
}

impl Stamp<'_> {
    fn time(&self, context: Context) -> Result<Time, Fault> {
        match *self {
            Stamp::Full(text) => context.clock.read(text),
            Stamp::Short { month, day, time, year } => {
                context.clock.without_year(month, day, time, year.or(context.year))
            }
        }
    }
}

fn after_priority(text: &str) -> Option<&str> {
    let (number, rest) = text.strip_prefix('<')?.split_once('>')?;
    (number.len() <= 3 && number.parse::<u8>().ok()? <= 191).then_some(rest)
}

/// What follows a word such as `auth.info`, which BusyBox writes before the tag.
fn after_facility(text: &str) -> Option<&str> {
    let (selector, rest) = word(text);
    let levels = ["emerg", "alert", "crit", "err", "warn", "warning", "notice", "info", "debug"];
    levels.contains(&selector.split_once('.')?.1).then_some(rest)
}

fn word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start_matches([' ', '\t'])))
}

fn short_stamp(text: &str) -> Option<(Stamp<'_>, &str)> {
    if !text.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        return None;
    }
    let patterns = ["%b %e %H:%M:%S%.f", "%b %e %Y %H:%M:%S%.f"];
    let (parts, len) = patterns.iter().find_map(|pattern| BrokenDownTime::parse_prefix(pattern, text).ok())?;
    let rest = text.get(len..)?;
    let rest = rest.strip_prefix(':').unwrap_or(rest);
    let (year, rest) = match word(rest.strip_prefix([' ', '\t'])?) {
        (year, after) if year.len() == 4 && year.starts_with("20") && year.parse::<i16>().is_ok() => {
            (year.parse().ok(), after)
        }
        _ => (parts.year(), rest),
    };
    Some((Stamp::Short { month: parts.month()?, day: parts.day()?, time: parts.to_time().ok()?, year }, rest))
}

fn full_stamp(text: &str) -> Option<(Stamp<'_>, &str)> {
    let [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', ..] = text.as_bytes() else {
        return None;
    };
    let (stamp, rest) = text.split_at(11 + text.get(11..)?.find([' ', '\t'])?);
    Some((Stamp::Full(stamp), rest.trim_start_matches('\t')))
}

/// The program in `name:` or `name[pid]:`, whether it has a process id, and the message after it.
fn tag(text: &str) -> Option<(&str, bool, &str)> {
    let (tag, message) = word(text);
    let tag = tag.strip_suffix(':').filter(|tag| !tag.ends_with(':')).or(tag.ends_with(']').then_some(tag))?;
    let (name, pid) = tag.split_once('[').map_or((tag, false), |(name, _)| (name, true));
    (!name.is_empty()).then_some((name, pid, message))
}

fn after_structured_data(text: &str) -> &str {
    if !text.starts_with('[') {
        return text.strip_prefix('-').unwrap_or(text);
    }
    let (mut quoted, mut escaped) = (false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b']' if !quoted && !text[at + 1..].starts_with('[') => return &text[at + 1..],
            _ => {}
        }
    }
    text
}

/// The message in rsyslog's `message repeated N times: [ … ]`, and the count.
fn repeated(message: &str) -> Option<(&str, i64)> {
    let (count, rest) = message.strip_prefix("message repeated ")?.split_once(" times: [")?;
    Some((rest.trim_end().strip_suffix(']')?, count.parse().ok()?))
}
