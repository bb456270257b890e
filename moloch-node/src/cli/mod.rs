//! The command line. Each command is written once against a checked client, and so works on any ledger.
//!
//! Results go to standard output, and progress and messages to standard error.

mod act_signing;
mod admin;
mod advice;
mod append;
mod archive;
mod audit;
mod backup;
pub mod bench;
mod claims;
mod cluster;
mod connect;
mod context;
mod custody;
mod demo;
mod draft;
mod evidence;
mod export;
mod filters;
mod help;
mod import;
mod init;
mod invitation;
mod key;
mod monitor;
mod order;
mod output;
mod printer;
mod prove;
mod query;
mod recover;
mod repair;
mod report;
mod retention;
mod serve;
mod settings;
mod show;
mod signals;
mod similar;
mod status;
mod table;
mod token;
mod trust;
mod ui;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use moloch_core::Result;

use context::{Context, Globals};

pub use help::command;

const AFTER_HELP: &str = "\
Exit status: 0 done; 1 a proof or the chain failed its check; 2 bad usage or input; 3 anything else; 4 a write may or \
may not have landed.

Examples:
  # A tour, on a throwaway chain
  moloch demo

  # A chain of your own
  moloch init
  moloch import /var/log/auth.log
  moloch query --actor root --since 24h

  # Each command has examples too
  moloch help query";

/// An audit log for people who trust neither its operator nor each other.
#[derive(Parser)]
#[command(name = "moloch", version, after_help = AFTER_HELP, max_term_width = 120)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Tour the whole job on a throwaway chain
    Demo(demo::Demo),
    /// Start a chain, with new keys
    Init(init::Init),
    /// Record one event
    Append(append::Append),
    /// Record the events in log files, each once
    Import(import::Import),
    /// List events, checked and opened
    #[command(alias = "search")]
    Query(query::Query),
    /// Show one event in full
    Show(show::Show),
    /// Find the activities that resemble a text or an event
    Similar(similar::Similar),
    /// Feed events to Parquet files, Splunk or a webhook
    Export(export::Export),
    /// Serve events as JSON to the holders of read tokens
    Serve(serve::Serve),
    /// Explore the chain in a browser
    Ui(ui::Ui),
    /// Print the latest signed checkpoint
    #[command(after_help = "If the trust file requires witnesses, it is the latest that enough of them have cosigned.")]
    Checkpoint,
    /// Print the trust file for an auditor, or change it
    Trust(trust::TrustFile),
    /// Prove events, or chosen fields of them, to an auditor
    Prove(prove::Prove),
    /// Prove something about a field in zero knowledge
    Attest(prove::Attest),
    /// Write one zip for an auditor: a report, the events and their proof
    Evidence(evidence::Evidence),
    /// Check a proof, with only a trust file
    Verify(verify::Verify),
    /// Check the whole chain again
    Audit(audit::Audit),
    /// Write one page of HTML for an auditor
    Report(report::Report),
    /// Describe the chain, its keys and its policies
    Status,
    /// Serve this home's chain over HTTP
    Node(serve::Node),
    /// Try a chain with several validators, or join one
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Write the file with which other machines connect
    Invite(invitation::Invite),
    /// Make this home a client of a chain's nodes
    Connect(connect::Connect),
    /// Watch a chain's nodes for a fork, a rollback or silence
    Monitor(monitor::Monitor),
    /// Take shippers' logs, and write them to the chain
    Gateway(serve::Gateway),
    /// Make, list and revoke tokens for shippers and for `moloch serve`
    #[command(subcommand)]
    Token(token::Token),
    /// Make and protect key files
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Change keys, policies and retention, and order holds and erasures
    Admin(admin::Admin),
    /// Remove the events that the retention rule lets expire, now
    Expire(retention::ExpireNow),
    /// Give another reader or custodian the past
    Grant(custody::Grant),
    /// Release events that custodians guard
    #[command(subcommand)]
    Open(custody::Open),
    /// Pack old events into a store, at the price of gzip
    #[command(subcommand)]
    Archive(archive::Archive),
    /// Copy the chain, without any key, and check the copy
    Backup(backup::Backup),
    /// Check a backup, and copy it into a home that has no chain
    Restore(backup::Restore),
    /// Restore damaged ranges from a backup or another node
    Repair(repair::Repair),
    /// Export every undamaged event of a chain that cannot be repaired
    Salvage(repair::Salvage),
    /// Let the validator sign again after a restore
    Recover(recover::Recover),
    /// Measure this machine, on a throwaway chain
    Bench(bench::Bench),
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for every command
    Man(help::Man),
}

impl Cli {
    fn run(self) -> Result<()> {
        let only_reads = matches!(
            self.command,
            Command::Query(_)
                | Command::Show(_)
                | Command::Similar(_)
                | Command::Export(_)
                | Command::Checkpoint
                | Command::Trust(_)
                | Command::Prove(_)
                | Command::Attest(_)
                | Command::Evidence(_)
                | Command::Audit(_)
                | Command::Report(_)
                | Command::Ui(_)
                | Command::Status
                | Command::Invite(_)
                | Command::Backup(_)
        ) || matches!(&self.command, Command::Admin(admin) if admin.only_reads())
            || matches!(&self.command, Command::Archive(archive) if archive.only_reads());
        let mut context = Context::new(self.globals, only_reads)?;
        if matches!(self.command, Command::Status | Command::Monitor(_) | Command::Connect(_) | Command::Recover(_)) {
            context.allow_stale();
        }
        let context = &context;
        let outcome = match self.command {
            Command::Demo(command) => command.run(),
            Command::Init(command) => command.run(context),
            Command::Append(command) => command.run(context),
            Command::Import(command) => command.run(context),
            Command::Query(command) => command.run(context),
            Command::Show(command) => command.run(context),
            Command::Similar(command) => command.run(context),
            Command::Export(command) => command.run(context),
            Command::Serve(command) => command.run(context),
            Command::Checkpoint => trust::checkpoint(context),
            Command::Trust(command) => command.run(context),
            Command::Prove(command) => command.run(context),
            Command::Attest(command) => command.run(context),
            Command::Evidence(command) => command.run(context),
            Command::Verify(command) => command.run(context),
            Command::Audit(command) => command.run(context),
            Command::Report(command) => command.run(context),
            Command::Ui(command) => command.run(context),
            Command::Status => status::status(context),
            Command::Node(command) => command.run(context),
            Command::Cluster(command) => command.run(context),
            Command::Invite(command) => command.run(context),
            Command::Expire(command) => command.run(context),
            Command::Connect(command) => command.run(context),
            Command::Monitor(command) => command.run(context),
            Command::Gateway(command) => command.run(context),
            Command::Token(command) => command.run(context),
            Command::Key(command) => command.run(context),
            Command::Admin(command) => command.run(context),
            Command::Grant(command) => command.run(context),
            Command::Open(command) => command.run(context),
            Command::Archive(command) => command.run(context),
            Command::Backup(command) => command.run(context),
            Command::Restore(command) => command.run(context),
            Command::Repair(command) => command.run(context),
            Command::Salvage(command) => command.run(context),
            Command::Recover(command) => command.run(context),
            Command::Bench(command) => command.run(context),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "moloch", &mut script);
                output::write(&script)
            }
            Command::Man(command) => command.run(context),
        };
        output::unless_unread(outcome).and(context.finish())
    }
}

/// Exits with clap's words. They may quote an argument, which a shell's `*` takes from any file's name.
fn refuse(usage: &clap::Error) -> ! {
    let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
    let Some(harmful) = arguments
        .filter(|_| usage.use_stderr())
        .find(|text| crate::output::render::escape_terminal(text, false) != *text)
    else {
        usage.exit()
    };
    let why = usage.kind().as_str().unwrap_or("an argument is not valid");
    output::say(format_args!("error: {why}; one has characters that cannot be shown: {harmful}"));
    std::process::exit(usage.exit_code())
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    signals::outlast_file_size_limit();
    moloch_storage::outlast_lost_pages();
    // Only help needs the examples, and placing them takes a millisecond.
    let matches = Cli::command().try_get_matches().or_else(|_| command().try_get_matches());
    let matches = matches.unwrap_or_else(|usage| refuse(&usage));
    let Err(error) = Cli::from_arg_matches(&matches).unwrap_or_else(|usage| usage.exit()).run() else {
        return ExitCode::SUCCESS;
    };
    let names = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand()).map(|(name, _)| name);
    let is_private_search = matches.subcommand_matches("similar").is_some_and(|own| own.contains_id("via"));
    advice::explain(&Vec::from_iter(names).join(" "), is_private_search, &error);
    ExitCode::from(advice::exit_status(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_options_clash() {
        Cli::command().debug_assert();
    }
}
