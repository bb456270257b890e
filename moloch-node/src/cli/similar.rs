//! `moloch similar`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use moloch_core::{
    Error, EventIndex, Filter, Reader, Result, Role, files,
    reader::Shown,
    remote::Endpoint,
    similar::{Activities, Activity, Match, Probe},
};
use moloch_ingest::formats::{Options, Splitter};
use moloch_protocol::{
    content::Content,
    error::{DeniedReason, InputReason},
    field::Fields,
};
use zeroize::Zeroizing;

use super::{
    context::Context,
    filters::Filters,
    output::{self, PLAIN},
    query::{accept_gap, hint_at_mistakes},
    table::{Fit, Table},
};
use crate::output::{describe::count, json::Object, render::escape_terminal};

const SEARCHING: &str = "Searching";

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("probe").required(true),
    after_help = "An activity is the events that have one type, actor and resource. A text is compared with those names. \
        An event or a record is also compared with what the activity's records hold, such as addresses and user agents."
)]
pub struct Similar {
    /// A name, or part of one. It may be misspelt, and its words in any order
    #[arg(group = "probe")]
    text: Option<String>,
    /// The event at this index
    #[arg(long, value_name = "INDEX", group = "probe")]
    event: Option<EventIndex>,
    /// The one record in this file, in any format that `import` recognises; - is standard input
    #[arg(long, value_name = "FILE", group = "probe")]
    record: Option<PathBuf>,
    /// How many activities to list
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    top: usize,
    /// Succeed even if some events cannot be opened, and so are left out
    #[arg(long)]
    partial: bool,
    /// Search through `moloch serve` at this URL, which learns neither the query nor the results
    #[arg(long, value_name = "URL", requires = "token_file", help_heading = "Private search")]
    via: Option<String>,
    /// The file with a token from `moloch token new --read`
    #[arg(long, value_name = "FILE", requires = "via", help_heading = "Private search")]
    token_file: Option<PathBuf>,
    /// The authority that certifies the server [default: the system's]
    #[arg(long, value_name = "FILE", requires = "via", help_heading = "Private search")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

impl Similar {
    pub fn run(self, context: &Context) -> Result<()> {
        match self.via.as_deref().zip(self.token_file.as_deref()) {
            Some((url, token_file)) => self.through_server(context, url, token_file),
            None => self.here(context),
        }
    }

    fn here(&self, context: &Context) -> Result<()> {
        let filter = self.filters.filter()?;
        let reader = context.reader(Role::Reader)?;
        let probe = match self.event {
            Some(index) => probe_of_event(&reader, index)?,
            None => self.given_probe()?,
        };
        let activities = output::working(SEARCHING, || Activities::read_for(&probe, &reader, &filter))?;
        let matches = activities.most_similar(&probe, self.top);
        print(context, &matches)?;
        if activities.list().is_empty() {
            hint_at_mistakes(&reader, &filter);
        }
        if let Some(best) = matches.first().filter(|_| output::room().is_some() && !context.json) {
            let index = best.activity.last_index;
            output::say(format_args!(
                "hint: `moloch show {index}` checks the first row's newest event; --json gives a --where for each row's events"
            ));
        }
        match activities.unread(&probe) {
            0 => Ok(()),
            unread => {
                let gap = format!("the keys at hand do not open {} that may be similar", count(unread, "event"));
                accept_gap(&gap, self.partial)
            }
        }
    }

    fn through_server(&self, context: &Context, url: &str, token_file: &Path) -> Result<()> {
        if self.event.is_some() {
            return Err(Error::input(
                "fetching an event would tell the server which it is: with --via, give a text or --record",
            ));
        }
        if self.filters.filter()? != Filter::default() {
            return Err(Error::input(
                "the server would see a filter, so --via takes none: it searches all that the token reads",
            ));
        }
        let token = files::parse(token_file, |text| match text.trim() {
            token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Zeroizing::new(token.to_owned()))
            }
            _ => Err(Error::input("a token is one word of ASCII")),
        })?;
        let authorities = self.ca.as_ref().map(|path| files::parse(path, |text| Ok(text.to_owned()))).transpose()?;
        if authorities.is_some() && url.starts_with("http:") {
            return Err(Error::input("--ca takes a URL that starts with https"));
        }
        let server = Endpoint::new(url, authorities.as_deref())?;
        let probe = self.given_probe()?;
        let found = output::working(SEARCHING, || server.similar(&token, &probe, self.top))?;
        print(context, &found.matches)?;
        output::say("note: these results are the server's word. Looking one up there tells the server what you found");
        let gap = match found.crowded_out {
            _ if !found.is_complete => "the server's keys do not open some events that may be similar".into(),
            0 => return Ok(()),
            rows => format!("{} could not be fetched together with the others", count(rows as u64, "likely result")),
        };
        if !self.partial {
            return Err(Error::new(DeniedReason::Sealed, format!("{gap}: accept that with --partial")));
        }
        output::say(format_args!("warning: {gap}"));
        Ok(())
    }

    fn given_probe(&self) -> Result<Probe> {
        match &self.record {
            Some(path) => {
                Probe::event(&only_record(path).map_err(|why| Error::input(format!("{}: {why}", path.display())))?)
            }
            None => Probe::text(self.text.as_deref().unwrap_or_default()),
        }
    }
}

fn probe_of_event(reader: &Reader, index: EventIndex) -> Result<Probe> {
    match reader.show(index)? {
        Shown::Event(record) => Probe::event(&record),
        _ => Err(Error::new(InputReason::NotFound, format!("event {index} is erased, so there is nothing to compare"))),
    }
}

/// The event that an import would make of a file.
fn only_record(path: &Path) -> Result<Content, Box<dyn std::error::Error>> {
    let input: Box<dyn io::Read + Send> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut splitter = Splitter::open(input, &Options::default())?;
    let mut found = None;
    while let Some(chunk) = splitter.next_chunk()? {
        for at in 0..chunk.len() {
            let line = chunk.record(at).line;
            let mapped = chunk.map(at, Fields::default());
            if let Some(problem) = mapped.problem {
                return Err(format!("line {line}: {problem}").into());
            }
            if found.replace(Content::from(mapped.event)).is_some() {
                return Err(format!("a second record starts on line {line}, and --record takes one").into());
            }
        }
    }
    Ok(found.ok_or("there is no record in it")?)
}

fn print(context: &Context, matches: &[Match]) -> Result<()> {
    if matches.is_empty() && !context.json {
        output::say("No activity resembles that.");
    }
    if context.json {
        return output::unless_unread(output::write_json(matches.iter().flat_map(json_line).collect()));
    }
    use Fit::*;
    let columns = [
        ("SCORE", Whole),
        ("TYPE", Cut(3)),
        ("ACTOR", Cut(4)),
        ("RESOURCE", Cut(5)),
        ("EVENTS", Spare(2)),
        ("LAST TIME", Spare(0)),
        ("LAST INDEX", Spare(1)),
    ];
    let rows = matches.iter().map(|Match { score, activity: Activity { names, count, last, last_index, .. } }| {
        let name = |name: Option<&String>| name.map_or("-".into(), |name| escape_terminal(name, false).to_string());
        let second = format!("{}Z", last.to_string().split(['.', 'Z']).next().unwrap_or_default());
        let [kind, actor, resource] = [Some(&names.kind), names.actor.as_ref(), names.resource.as_ref()].map(name);
        [format!("{score:.2}"), kind, actor, resource, count.to_string(), second, last_index.to_string()]
            .map(|text| (text, PLAIN))
    });
    output::unless_unread(Table::new(columns, output::room()).lines(rows).write())
}

fn json_line(Match { score, activity }: &Match) -> Vec<u8> {
    let mut line = Vec::new();
    Object::new(&mut line)
        .member("score", score)
        .member("type", &activity.names.kind)
        .member("actor", &activity.names.actor)
        .member("resource", &activity.names.resource)
        .member("count", &activity.count)
        .member("first", &activity.first.to_string())
        .member("last", &activity.last.to_string())
        .member("first_index", &activity.first_index.0)
        .member("last_index", &activity.last_index.0)
        .member("where", &activity.names.expression())
        .end();
    line
}
