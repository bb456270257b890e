//! How a failed command ends: its exit status, and what the user does next.

use std::io::ErrorKind;

use moloch_core::{Error, Refusal};
use moloch_protocol::error::{CheckReason, DeniedReason, InputReason, UnavailableReason};

use super::output::say;
use crate::output::remedy::remedy;

/// "Too many open files", on Linux and macOS. It has no `ErrorKind`.
const EMFILE: i32 = 24;

pub fn exit_status(error: &Error) -> u8 {
    match error {
        Error::Check(_) => 1,
        Error::Input(_) | Error::Refused(Refusal::Conflict | Refusal::Invalid(_)) => 2,
        Error::Uncertain(_) => 4,
        _ => 3,
    }
}

/// Tells the user why `command`, such as "admin erase", failed, and what to do next.
pub fn explain(command: &str, is_private_search: bool, error: &Error) {
    let message = error.to_string();
    let message = message.trim_end();
    let step = if is_private_search { after_private_search(error) } else { next_step(command, error) };
    match step {
        Some(step) => {
            say(format_args!("error: {message}"));
            say(format_args!("hint: {step}"));
        }
        None => say(format_args!("error: {message} (see `moloch {command} --help`)")),
    }
}

/// That machine has only a token, so no command of a home's helps.
fn after_private_search(error: &Error) -> Option<&'static str> {
    match error {
        Error::Denied(failure) if failure.reason() == DeniedReason::BadCredential => {
            Some("ask the server's operator for a read token")
        }
        Error::Unavailable(failure) if failure.reason() == UnavailableReason::UnknownCertificate => {
            Some("--ca FILE names the server's certificate authority")
        }
        Error::Unavailable(_) | Error::Check(_) => {
            Some("check that `moloch serve` answers at that URL, and whether it takes http or https")
        }
        _ => None,
    }
}

/// `None` if there is nothing better to do than read the command's help.
fn next_step(command: &str, error: &Error) -> Option<&'static str> {
    let step = match (error, command) {
        (Error::Input(failure), _) => match (failure.reason(), command) {
            (InputReason::Exists, "init" | "connect" | "restore") => {
                "--home DIR names another home, and `moloch status` describes this one"
            }
            (InputReason::NotFound, "show") => "`moloch query --last 10` lists the newest events, with their indexes",
            (InputReason::NotFound, "open approve" | "open finish") => {
                "`moloch open list` has the requests, with their numbers"
            }
            _ => return remedy(error),
        },
        (Error::Check(failure), _) => match (failure.reason(), command) {
            (CheckReason::NotFinal | CheckReason::NewerFormat | CheckReason::LostCheckpoint, _) => {
                return remedy(error);
            }
            (CheckReason::UnmetRequirement, _) => return None,
            (_, "verify") => {
                "do not rely on this file. Make sure that the trust file is this chain's and up to date, then ask for a new proof"
            }
            (_, "audit" | "repair" | "salvage") => {
                "keep the files as they are, as evidence. If stored events are damaged, see `moloch repair --help`"
            }
            (_, "monitor") => "both signed checkpoints are kept under monitor/ in the home, as evidence",
            (_, "restore") => "this backup cannot be used: try another",
            _ => return remedy(error),
        },
        (Error::Halted(_), "recover") => return None,
        (Error::Uncertain(_), "append") => {
            "repeat it with the same --idempotency-key; if it had none, first look for it with `moloch query --last 10`"
        }
        (Error::Uncertain(_), "import") => "import the same files again: only what is missing is added",
        (Error::Uncertain(_), _) => {
            "`moloch status` says whether the chain commits. Before you repeat it, look for it with `moloch query --system --last 10`"
        }
        (Error::Io { cause, .. }, _) => match cause.kind() {
            ErrorKind::PermissionDenied => "run it as the user who owns that, or name another path",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there, and run the command again",
            ErrorKind::FileTooLarge => "raise `ulimit -f`, and run the command again",
            _ if cause.raw_os_error() == Some(EMFILE) => "raise `ulimit -n`, and run the command again",
            _ => "check that path, and that its directory exists",
        },
        _ => return remedy(error),
    };
    Some(step)
}
