//! The user's account of where an event's fields are in JSON or CSV of no known format.
//!
//! A file and flags say the same things in the same words. A mistake in either is refused, never ignored.

use std::{borrow::Cow, sync::Arc};

use moloch_core::{
    Event, Outcome, Value,
    limits::{MAX_ATTRIBUTE_NAME_BYTES, MAX_ATTRIBUTES},
    text_file,
};

use super::{
    Format, FormatError,
    json::Object,
    source::{self, Context, Fault, Problem, Read},
};

/// Where an event's fields are in a record.
///
/// Each field has one or more sources, of which the first with a value counts. A source is a column, a path such as
/// `user.name` or `targets.0.id`, or a template such as `{service}.{action}`. One that begins with `=` is a constant.
///
/// ```
/// use moloch_node::formats::Mapping;
///
/// let flags = ["type=action", "actor=user.name", "attr.ip=client.ip"].map(String::from);
/// let file = "type = 'action'\nactor = 'user.name'\nattr.ip = 'client.ip'";
/// assert_eq!(Mapping::from_flags(&flags)?, Mapping::from_toml(file)?);
/// # Ok::<(), moloch_node::formats::FormatError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping(Arc<Rules>);

#[derive(Debug, Default, PartialEq, Eq)]
struct Rules {
    kind: Vec<Source>,
    time: Vec<Source>,
    actor: Vec<Source>,
    resource: Vec<Source>,
    outcome: Vec<Source>,
    attributes: Vec<(String, Vec<Source>)>,
    outcomes: Vec<(String, Outcome)>,
    time_format: Option<String>,
    list: Option<String>,
    line_prefix: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
struct Source(Vec<Piece>);

#[derive(Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Path(String),
}

impl Mapping {
    /// Reads a mapping file.
    pub fn from_toml(text: &str) -> Result<Mapping, FormatError> {
        let table: toml::Table =
            text_file::parse_handwritten("mapping", text).map_err(|error| mistake(error.to_string()))?;
        let mut rules = Rules::default();
        table.iter().try_for_each(|(key, value)| rules.set_from_toml(key, value))?;
        rules.finish()
    }

    /// Reads flags of the form `FIELD=SOURCE`. A field that is given again gains another source.
    pub fn from_flags(flags: &[String]) -> Result<Mapping, FormatError> {
        let mut rules = Rules::default();
        for flag in flags {
            let (key, value) = flag.split_once('=').ok_or_else(|| mistake(format!("{flag:?} is not FIELD=SOURCE")))?;
            rules.set(key.trim(), value.trim())?;
        }
        rules.finish()
    }

    /// False for a mapping that only helps a known format, by describing its times or its lines, or naming its list.
    pub(super) fn names_fields(&self) -> bool {
        !self.0.kind.is_empty()
    }

    pub(super) fn time_format(&self) -> Option<String> {
        self.0.time_format.clone()
    }

    pub(super) fn line_prefix(&self) -> Option<String> {
        self.0.line_prefix.clone()
    }

    pub(super) fn list(&self) -> Option<String> {
        self.0.list.clone()
    }

    /// Whether a line is the header of the table that this describes. One that has most of the columns but not all
    /// is an error, since a field would be empty in every event.
    pub(super) fn fits_header(&self, header: &Object) -> Result<bool, FormatError> {
        let has = |path: &str| header.has(path) || path.match_indices('.').any(|(dot, _)| header.has(&path[..dot]));
        let fields: Vec<_> = self.0.fields().filter(|sources| sources.iter().any(Source::reads_record)).collect();
        let missing: Vec<_> = fields.iter().filter(|it| !it.iter().any(|source| source.paths().all(has))).collect();
        match missing.first().and_then(|sources| sources[0].paths().find(|path| !has(path))) {
            None => Ok(!fields.is_empty()),
            Some(_) if missing.len() * 2 > fields.len() => Ok(false),
            Some(column) => Err(mistake(format!("the CSV header has no column {column:?}"))),
        }
    }

    /// The paths of the fields for which a record has no value, which may be misspelt.
    pub(super) fn unfilled(&self, record: &Object) -> Vec<&str> {
        let empty = self.0.fields().filter(|sources| sources.iter().all(|source| source.value(record).is_none()));
        empty.flatten().flat_map(Source::paths).collect()
    }

    pub(super) fn read<'a>(&self, record: &Object<'a>, format: Format, context: Context) -> Result<Read<'a>, Problem> {
        let rules = &*self.0;
        let text = |sources: &[Source]| sources.iter().find_map(|source| source.text(record));
        let missing = |field: &str, sources: &[Source]| {
            let paths: Vec<_> = sources.iter().flat_map(Source::paths).collect();
            Problem::Invalid(format, format!("the record has no {field} at {}", paths.join(" or ")).into())
        };
        let mut event = Event::new(text(&rules.kind).ok_or_else(|| missing("type", &rules.kind))?);
        (event.actor, event.resource) = (text(&rules.actor), text(&rules.resource));
        if let Some(word) = text(&rules.outcome) {
            let listed = rules.outcomes.iter().find(|(listed, _)| listed.eq_ignore_ascii_case(&word));
            let outcome = listed.map(|(_, outcome)| *outcome).or_else(|| source::outcome(&word));
            let unknown = Fault::Invalid("the outcome is not a known word; list it, as in --map outcome.failure=WORD");
            event.outcome = outcome.ok_or(unknown.about(format))?;
        }
        for (name, sources) in &rules.attributes {
            if let Some(value) = sources.iter().find_map(|source| source.value(record)) {
                event.attributes.push((name.clone().into(), value));
            }
        }
        if !rules.time.is_empty() {
            let time = text(&rules.time).ok_or_else(|| missing("time", &rules.time))?;
            event.time = Some(context.clock.read(&time).map_err(|fault| fault.about(format))?);
        }
        source::finish(format, Ok(event), context)
    }
}

impl Rules {
    fn set_from_toml(&mut self, key: &str, value: &toml::Value) -> Result<(), FormatError> {
        match value {
            toml::Value::String(text) => self.set(key, text),
            toml::Value::Integer(_) | toml::Value::Boolean(_) if key.starts_with("outcome") => {
                self.set(key, &value.to_string())
            }
            toml::Value::Array(values) => values.iter().try_for_each(|value| self.set_from_toml(key, value)),
            toml::Value::Table(table) => {
                table.iter().try_for_each(|(inner, value)| self.set_from_toml(&format!("{key}.{inner}"), value))
            }
            _ => Err(mistake(format!("{key} must be text in quotes, or a list of such"))),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), FormatError> {
        if value.is_empty() {
            return Err(mistake(format!("{key} has no value")));
        }
        let (field, name) = key.split_once('.').unwrap_or((key, ""));
        match (&*field.to_ascii_lowercase(), name) {
            ("type", "") => self.kind.push(Source::parse(value)?),
            ("time", "") => self.time.push(Source::parse(value)?),
            ("actor", "") => self.actor.push(Source::parse(value)?),
            ("resource", "") => self.resource.push(Source::parse(value)?),
            ("outcome", "") => self.outcome.push(Source::parse(value)?),
            ("time_format", "") => self.time_format = Some(value.to_owned()),
            ("log_line_prefix", "") => self.line_prefix = Some(value.trim().to_owned()),
            ("records", "") => self.list = Some(value.to_owned()),
            ("outcome" | "outcomes", name) => {
                let outcome = name.parse().map_err(|error| mistake(format!("{key}: {error}")))?;
                self.outcomes.push((value.to_owned(), outcome));
            }
            ("attr" | "attributes", name) if (1..=MAX_ATTRIBUTE_NAME_BYTES).contains(&name.len()) => {
                match self.attributes.iter_mut().find(|(earlier, _)| earlier == name) {
                    Some((_, sources)) => sources.push(Source::parse(value)?),
                    None => self.attributes.push((name.to_owned(), vec![Source::parse(value)?])),
                }
            }
            _ => {
                return Err(mistake(format!(
                    "{key:?} is not a field; the fields are type, time, actor, resource, outcome, attr.NAME (of up to \
                     {MAX_ATTRIBUTE_NAME_BYTES} bytes), outcomes.OUTCOME, time_format, records and log_line_prefix"
                )));
            }
        }
        Ok(())
    }

    fn fields(&self) -> impl Iterator<Item = &Vec<Source>> {
        let attributes = self.attributes.iter().map(|(_, sources)| sources);
        [&self.kind, &self.time, &self.actor, &self.resource, &self.outcome].into_iter().chain(attributes)
    }

    fn finish(self) -> Result<Mapping, FormatError> {
        let only_helps = self.fields().all(Vec::is_empty)
            && [&self.time_format, &self.list, &self.line_prefix].iter().any(|help| help.is_some());
        if self.kind.is_empty() && !only_helps {
            return Err(mistake("it needs a type, such as type=action, or type==login for a constant".to_owned()));
        }
        // One place is kept for `target`.
        if self.attributes.len() >= MAX_ATTRIBUTES {
            return Err(mistake(format!("it may have at most {} attributes", MAX_ATTRIBUTES - 1)));
        }
        Ok(Mapping(Arc::new(self)))
    }
}

impl Source {
    fn parse(text: &str) -> Result<Source, FormatError> {
        if let Some(constant) = text.strip_prefix('=') {
            return Ok(Source(vec![Piece::Text(constant.to_owned())]));
        }
        if !text.contains('{') {
            return Ok(Source(vec![Piece::Path(text.to_owned())]));
        }
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((before, inside)) = rest.split_once('{') {
            let (path, after) = inside.split_once('}').ok_or_else(|| mistake(format!("{text:?} lacks a `}}`")))?;
            pieces.extend([Piece::Text(before.to_owned()), Piece::Path(path.to_owned())]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Source(pieces))
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Path(path) = piece { Some(&**path) } else { None })
    }

    fn reads_record(&self) -> bool {
        self.paths().next().is_some()
    }

    fn text<'a>(&self, record: &Object<'a>) -> Option<Cow<'a, str>> {
        if let [Piece::Path(path)] = &self.0[..] {
            return record.text(path);
        }
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Some(Cow::Borrowed(&**text)),
            Piece::Path(path) => record.text(path),
        });
        pieces.collect::<Option<String>>().map(Cow::Owned)
    }

    fn value<'a>(&self, record: &Object<'a>) -> Option<Value<'a>> {
        match &self.0[..] {
            [Piece::Path(path)] => record.get(path).map(source::attribute_value),
            _ => self.text(record).map(Value::Text),
        }
    }
}

fn mistake(why: String) -> FormatError {
    FormatError::Mapping(why)
}
