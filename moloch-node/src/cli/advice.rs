//! How a failed command ends: its exit status, and what the user does next.

use std::io::ErrorKind;

use moloch_core::{Error, Policy, Refusal};

use super::output::say;

pub fn exit_status(error: &Error) -> u8 {
    match error {
        Error::Check(_) => 1,
        Error::Input(_) | Error::Refused(Refusal::Conflict | Refusal::Invalid(_)) => 2,
        Error::Uncertain(_) => 4,
        _ => 3,
    }
}

/// Tells the user why `command`, such as "admin erase", failed, and what to do next.
pub fn explain(command: &str, error: &Error) {
    let message = error.to_string();
    let message = message.trim_end();
    if message.contains("`moloch ") || message.contains(" --") {
        // It names a command or an option itself.
        return say(format_args!("error: {message}"));
    }
    match next_step(command, error, message) {
        Some(step) => [format!("error: {message}"), format!("hint: {step}")].into_iter().for_each(say),
        None => say(format_args!("error: {message} (see `moloch {command} --help`)")),
    }
}

/// `None` if there is nothing better to do than read the command's help.
fn next_step(command: &str, error: &Error, message: &str) -> Option<&'static str> {
    let step = match (error, command) {
        (Error::Input(_), "init" | "connect" | "restore") if message.contains("exists") || message.contains("home") => {
            "--home DIR names another home, and `moloch status` describes this one"
        }
        (Error::Input(_), _)
            if Policy::BUILT_IN.iter().any(|name| message.contains(&format!("no policy named {name:?}"))) =>
        {
            "this built-in policy is off, since it seals less than the chain's default; `moloch admin set-policy --built-in NAME` turns it on"
        }
        (Error::Input(_), "show") => "`moloch query --last 10` lists the newest events, with their indexes",
        (Error::Input(_), "open approve" | "open finish") => "`moloch open list` has the requests, with their numbers",
        (Error::Input(_), "admin erase") if message.contains("legal hold") => {
            "leave those events out, or end the hold with `moloch admin release-hold NAME`"
        }
        (Error::Input(_) | Error::Refused(Refusal::Invalid(_)), _) => return None,
        (Error::Check(_), "verify") => {
            "do not rely on this file. Make sure that the trust file is this chain's and up to date, then ask for a new proof"
        }
        (Error::Check(_), "audit" | "repair") => {
            "keep the files as they are, as evidence. If stored events are damaged, see `moloch repair --help`"
        }
        (Error::Check(_), "monitor") => "both signed checkpoints are kept under monitor/ in the home, as evidence",
        (Error::Check(_), "restore") => "this backup cannot be used: try another",
        (Error::Check(_), _) if message.contains(".segment") => {
            "on the chain's own machine, `moloch audit` lists all damage, `moloch repair` mends it, and `moloch salvage` exports the rest"
        }
        (Error::Check(_), _) => "run `moloch audit` on the chain's own machine, to see all that is wrong",
        (Error::Denied(_) | Error::Refused(Refusal::NotAllowed(_)), _) => {
            "`moloch status` lists the chain's keys and policies, and this home's roles; --key FILE gives another key"
        }
        (Error::Refused(_), _) => "nothing was written: run the command again",
        (Error::Unavailable(_), "node" | "gateway" | "ui") if message.contains("listen") => {
            "stop what has that address, or choose another with --listen"
        }
        (Error::Unavailable(_), _) => "try again once that has passed; a node's log says why it does not serve",
        (Error::Uncertain(_), "append") => {
            "repeat it with the same --idempotency-key; if it had none, first look for it with `moloch query --last 10`"
        }
        (Error::Uncertain(_), "import") => "import the same files again: only what is missing is added",
        (Error::Uncertain(_), _) => "before you repeat it, look for it with `moloch query --system --last 10`",
        (Error::Halted(_), _) => "see to the disk, restart any node, and run `moloch audit`",
        (Error::Io { cause, .. }, _) => match cause.kind() {
            ErrorKind::PermissionDenied => "run it as the user who owns that, or name another path",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there, and run the command again",
            ErrorKind::FileTooLarge => "raise `ulimit -f`, and run the command again",
            _ if message.contains("Too many open files") => "raise `ulimit -n`, and run the command again",
            _ => "check that path, and that its directory exists",
        },
    };
    Some(step)
}
