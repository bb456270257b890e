//! The terminal. Whatever a user's text holds, it moves no cursor and changes no setting there.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    path::Path,
    sync::LazyLock,
};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use moloch_core::{Error, Result};

use crate::render::harmless;

/// Progress bars are drawn on standard error, and only if that is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes results. To a file or a pipe they go byte for byte.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    let written = match out.is_terminal() {
        true => out.write_all(harmless(&String::from_utf8_lossy(bytes), true).as_bytes()),
        false => out.write_all(bytes),
    };
    written.and_then(|()| out.flush()).map_err(Error::io(Path::new("standard output")))
}

/// Tells the user something that is not a result.
pub fn say(message: impl Display) {
    // If standard error is closed, there is nobody to tell.
    BARS.suspend(|| drop(writeln!(io::stderr(), "{}", harmless(&message.to_string(), true))));
}

/// A progress bar, which goes when it is dropped. `counts` is a template for its figures.
pub fn progress(total: u64, counts: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(&format!("{{wide_bar}} {counts} {{eta}}")).expect("the templates are ours");
    BARS.add(ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Whether there is someone to ask.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

/// Asks before something that cannot be undone, unless `--yes` was given.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    say(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(Error::io(Path::new("standard input")))?;
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Input("nothing was done: answer y, or give --yes".into())),
    }
}

/// "1 event" or "7,121 events".
pub fn count(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ries", indicatif::HumanCount(number)),
        (_, None) => format!("{} {noun}s", indicatif::HumanCount(number)),
    }
}

/// The items, with commas between them, or "nothing".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "nothing".into() } else { items.join(", ") }
}
