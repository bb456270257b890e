//! What users have stored with a release opens, whole, in every later one.
//!
//! `tests/format-v1` and `tests/format-v2` were written by the releases that brought those formats, and never change. If a test here fails, the code is wrong, or
//! needs a migration. Its keys guard nothing.

mod make;

use std::{fs, path::Path, process::Command};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    harness::{Process, Site, eventually, read, succeed},
    trial::free_ports,
};

const VALIDATORS: u16 = 4;

/// What a fixture's release said of it.
#[derive(Default, Serialize, Deserialize)]
struct Expected {
    /// Commands that change nothing, each with its output.
    answers: Vec<(String, Vec<Value>)>,
    token: String,
    base_port: u16,
}

/// Whether all that was said then is said now. A later release may say more.
fn agrees(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| agrees(then, now)))
        }
        (Value::Array(then), Value::Array(now)) => {
            then.len() == now.len() && then.iter().zip(now).all(|(then, now)| agrees(then, now))
        }
        _ => then == now,
    }
}

fn copy_of(fixture: &Path) -> (Site, Expected) {
    let site = Site::empty();
    succeed(Command::new("cp").arg("-R").arg(fixture.join(".")).arg(site.path("")));
    let expected = serde_json::from_str(&read(site.path("expected.json"))).unwrap();
    (site, expected)
}

fn check_answers(site: &Site, expected: &Expected) {
    assert!(expected.answers.len() > 20);
    for (command, then) in &expected.answers {
        // The changelog's upgrade step: these complete proofs pass over an erased event.
        let upgraded = if command.contains("--allow-erased") {
            command.clone()
        } else {
            command.replace("--complete", "--complete --allow-erased")
        };
        let then = Value::from(then.clone());
        let now = Value::from(site.json(&upgraded));
        assert!(agrees(&then, &now), "{command}\nwas {then}\n is {now}");
    }
}

fn check_single_chain_goes_on(site: &Site, expected: &Expected) {
    let before = site.count("");
    assert_eq!(site.json("import auth.log")[0]["imported"], 0);
    site.ok(make::IDEMPOTENT_APPEND);
    assert_eq!(site.count(""), before);

    site.ok("admin sign act.toml --key outside/second.key --passphrase-file passphrase");
    site.ok("admin submit act.toml");
    site.ok("append --type later --key outside/newcomer.key");
    site.write("moloch.toml", "");
    let node = site.serve("node --gateway");
    node.post("/v1/events", &[("authorization", &expected.token)], r#"{"type":"shipped"}"#).is(200, "");
    node.stop("TERM");
    assert_eq!(site.count(""), before + 2);
    site.ok("audit --against kept.checkpoint --open");
    site.ok("restore backup --home restored --no-later-orders");
}

fn check_cluster_goes_on(site: &Site, expected: &Expected) {
    let base_port = free_ports(2 * VALIDATORS);
    let nodes = (0..VALIDATORS).map(|number| format!("trial/node{number}/moloch.toml"));
    for name in nodes.chain(["trial/client/nodes.toml".into()]) {
        let port = |base: u16, offset: u16| format!(":{}\"", base + offset);
        let marked = (0..2 * VALIDATORS)
            .fold(read(site.path(&name)), |text, at| text.replace(&port(expected.base_port, at), &format!("<{at}>")));
        site.write(
            &name,
            (0..2 * VALIDATORS).fold(marked, |text, at| text.replace(&format!("<{at}>"), &port(base_port, at))),
        );
    }
    let _cluster = append_to_trial(site, "later");
    site.ok("audit --open --home trial/client");
}

/// Starts the trial's nodes, and records an event once they serve.
fn append_to_trial(site: &Site, kind: &str) -> Process {
    let log = fs::File::create(site.path("trial.log")).unwrap();
    let cluster = Process(
        site.command("cluster start --dir trial").stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
    );
    let append = format!("append --type {kind} --actor ci --idempotency-key {kind} --home trial/client");
    eventually(|| site.command(&append).output().unwrap().status.success());
    cluster
}

fn check(fixture: &Path) {
    let (site, expected) = copy_of(fixture);
    check_answers(&site, &expected);
    check_single_chain_goes_on(&site, &expected);
    check_cluster_goes_on(&site, &expected);
}

fn check_archive_goes_on(fixture: &Path) {
    let (site, _) = copy_of(fixture);
    let before = site.ok("query --json --home archived");
    assert!(site.json("archive run --all --home archived")[0]["events"].as_u64().unwrap() > 0);
    assert_eq!(site.ok("query --json --home archived"), before);
    site.fails("admin erase --actor root --reason request-3 --yes --home archived", 2, "");
    site.ok("append --type later --home archived");
    site.ok("audit --open --home archived");
}

#[test]
fn format_version_2_opens_verifies_and_goes_on() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v2");
    check(&fixture);
    check_archive_goes_on(&fixture);
}

#[test]
fn format_version_1_opens_verifies_and_goes_on() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1"));
}

#[test]
fn a_chain_of_format_1_is_upgraded_and_archived_in_place() {
    let (site, _) = copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-v1"));
    let status = site.json("status").remove(0);
    let is_reader = |key: &&Value| key["role"] == "reader" && key["ended_by_act"].is_null();
    let reader =
        status["keys"].as_array().unwrap().iter().find(is_reader).unwrap()["name"].as_str().unwrap().to_owned();
    let second = "--key outside/second.key --passphrase-file passphrase";
    let enact = |change: &str| {
        site.ok(&format!("admin {change} --propose next.toml"));
        site.ok(&format!("admin sign next.toml {second}"));
        site.ok("admin submit next.toml");
        fs::remove_file(site.path("next.toml")).unwrap();
    };
    let set_archive = format!("set-archive --by {reader} --keep 0s");
    let before = site.ok("query --json");
    let index = site.append("--type last");
    let format_of = |reveal: &str| {
        site.ok(&format!("prove {index} --reveal {reveal} -o new.proof"));
        site.ok("verify new.proof");
        fs::read(site.path("new.proof")).unwrap()["moloch proof\n".len()]
    };
    assert_eq!((&status["format"], format_of("writer")), (&Value::from(1), 1));
    site.fails(&format!("admin {set_archive}"), 2, "moloch admin upgrade");

    enact("upgrade");
    enact(&set_archive);
    assert!(site.json("archive run --all")[0]["events"].as_u64().unwrap() > 0);
    assert_eq!(site.ok(&format!("query --json --before {index}")), before);
    assert_eq!([format_of("type"), format_of("writer")], [1, 2]);
    assert!(site.json("audit --against kept.checkpoint --open")[0]["vouched"].as_u64().unwrap() > 0);
}

/// `MOLOCH_NEW_FIXTURE=DIR` keeps it, for a release that brings a new format.
#[test]
#[ignore = "it is slow, and needed only for a new format"]
fn a_fixture_of_this_release_passes_the_same_checks() {
    let site = make::fixture();
    check(Path::new(&site.path("")));
    check_archive_goes_on(Path::new(&site.path("")));
    if let Some(kept) = std::env::var_os("MOLOCH_NEW_FIXTURE") {
        succeed(Command::new("cp").args(["-R", &site.path(".")]).arg(kept));
    }
}
