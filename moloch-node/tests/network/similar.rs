//! `moloch similar`, on a reader's machine and through `moloch serve`.

use std::{
    io::{BufReader, Write},
    net::TcpStream,
    sync::Arc,
};

use moloch_core::similar::{Ngrams, private::Step};
use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::{Value, json};

use crate::{
    harness::*,
    mock::{message, mock},
};

fn access(actor: &str, resource: &str, (address, agent): (&str, &str), tenant: &str) -> String {
    let (attributes, metadata) = (json!({"tenant": tenant}), json!({"address": address, "client": {"agent": agent}}));
    json!({"type": "s3.Get", "actor": actor, "resource": resource, "attributes": attributes, "metadata": metadata})
        .to_string()
        + "\n"
}

/// Its events are at 2, 3, 4 and so on.
pub fn buckets() -> Site {
    let (office, abroad) = (("10.0.0.1", "console"), ("203.0.113.9", "curl"));
    let accesses = [
        access("ana", "payroll-reports", abroad, "acme"),
        access("ana", "payroll-reports", abroad, "acme"),
        access("bob", "payro11-reports", office, "acme"),
        access("cy", "holiday-photos", office, "acme"),
        access("di", "holiday-photos", abroad, "acme"),
        access("o'eve\u{1b}[2J", "<b>payroll</b> secrets", office, "evil"),
    ];
    let site = Site::with_chain();
    site.write("log", accesses.concat());
    site.write("record", &accesses[0]);
    site.ok("import log");
    site
}

fn actors(found: &[Value]) -> Vec<&str> {
    found.iter().map(|row| row["actor"].as_str().unwrap()).collect()
}

/// A machine that has only a token, and the options with which it searches.
fn investigator(site: &Site, boundary: &str, url: &str) -> (Site, String) {
    let own = Site::empty();
    let name = format!("t{}", site.json("token list").len());
    own.write("token", succeed(&mut site.asking(&format!("token new {name} --read"), boundary)));
    own.write("record", read(site.path("record")));
    (own, format!("--via {url} --token-file token"))
}

/// Passes requests on to a server, and each request with its answer to `meddle`.
fn relay(url: &str, meddle: impl Fn(&[u8], &mut Vec<u8>) + Clone + Send + 'static) -> String {
    let server = address(url).to_owned();
    mock(move |request| {
        let stream = TcpStream::connect(&server).ok()?;
        (&stream).write_all(&request).ok()?;
        let mut answer = message(&mut BufReader::new(&stream))?;
        meddle(&request, &mut answer);
        Some(answer)
    })
}

#[test]
fn a_misspelt_name_finds_its_relatives_and_each_leads_to_its_events() {
    let site = buckets();
    let found = site.json("similar Reports_Payrol");
    assert_eq!(actors(&found)[..2], ["ana", "bob"]);
    assert_eq!((found.len(), &found[0]["count"], &found[0]["last_index"]), (3, &json!(2), &json!(3)));
    for row in &found {
        let events = site.ask("query", row["where"].as_str().unwrap());
        assert_eq!((json!(events.len()), &events[0]["index"]), (row["count"].clone(), &row["first_index"]));
    }
    assert!(!site.ok("similar secrets").contains('\u{1b}'));
    assert_eq!(actors(&site.json("similar payroll --actor bob")), ["bob"]);
    assert_eq!(site.json("similar payroll --top 1").len(), 1);

    let by_event = site.json("similar --event 2");
    assert_eq!((&by_event[0]["score"], &by_event), (&json!(1.0), &site.json("similar --record record")));
    let place = |actor| actors(&by_event).iter().position(|own| *own == actor);
    assert!(place("di") < place("cy"), "only their records tell them apart");

    site.archive();
    assert_eq!((site.json("similar Reports_Payrol"), site.json("similar --event 2")), (found, by_event));
}

#[test]
fn what_cannot_be_compared_is_said() {
    let site = buckets();
    site.fails("similar ***", 2, "no letter or digit");
    site.fails("similar --record log", 2, "log: a second record starts on line 2");
    site.fails("similar --event 2 --via http://127.0.0.1:1 --token-file log", 2, "would tell the server");
    site.fails("similar a --actor b --via http://127.0.0.1:1 --token-file log", 2, "would see a filter");
    let policy = "name = 'split'\npublic = ['time', 'type', 'actor', 'resource', 'outcome']\nwriters = ['*']\n\
        [[compartment]]\nreaders = ['other']\n";
    site.write("split.toml", policy);
    site.enrol("other", "reader");
    site.ok("admin set-policy split.toml");
    site.append("--policy split --type payroll.run --attr secret=1");
    let server = site.serve("serve");
    let (own, via) = investigator(&site, "TRUE", &server.url);
    own.ok(&format!("similar payroll {via}"));
    own.fails(&format!("similar --record record {via}"), 3, "the server's keys do not open");

    let guarded = site.guarded_event();
    site.fails(&format!("similar --event {guarded}"), 3, "do not open the event's actor");
    for (probe, unread) in [("payroll", "do not open 1 event"), ("--event 2", "do not open 2 events")] {
        site.fails(&format!("similar {probe}"), 3, unread);
        assert!(site.ok(&format!("similar {probe} --partial")).contains("payroll-reports"));
    }
    own.fails(&format!("similar payroll {via}"), 3, "the server's keys do not open");
    assert!(own.ok(&format!("similar payroll {via} --partial")).contains("payroll-reports"));
}

#[test]
fn a_token_gets_the_same_ranking_of_its_own_events_as_they_come_and_go() {
    let site = buckets();
    let _node = site.serve("node");
    let server = site.serve("serve");
    let acme = "attributes.tenant = 'acme'";
    let (own, via) = investigator(&site, acme, &server.url);
    let same = |probe: &str| {
        let found = own.json(&format!("similar {probe} {via}"));
        assert_eq!(found, site.ask(&format!("similar {probe}"), acme));
        found
    };
    assert_eq!(actors(&same("payroll")), ["ana", "bob"]);
    assert_eq!(same("--record record").len(), 4);
    let (other, other_via) = investigator(&site, "attributes.tenant = 'evil'", &server.url);
    assert_eq!(other.json(&format!("similar payroll {other_via}")).len(), 1);

    site.append("--type s3.Get --actor ana --resource payroll-reports --attr tenant=acme");
    site.append(&format!("--type s3.Get --resource payroll-{} --attr tenant=acme", "x".repeat(4000)));
    assert_eq!((same("payroll").len(), &same("--record record")[0]["count"]), (3, &json!(3)));
    site.ok("admin erase --actor ana --reason asked --yes");
    assert!(same("payroll").iter().all(|row| row["actor"] != "ana"));

    assert!(site.count("--type audit.read --resource /v1/similar/scores") >= 6);
    assert!(!site.ok("query --type audit.read --json").contains("payroll") && !server.log().contains("payroll"));
    own.write("token", "moloch_unknown");
    own.fails(&format!("similar payroll {via}"), 3, "token");
}

#[test]
fn every_query_makes_the_same_requests_even_if_the_scores_are_forged() {
    let site = buckets();
    let server = site.serve("serve");
    let seen = Arc::new(Mutex::new(Vec::new()));
    let forges = Arc::new(Mutex::new(false));
    let url = relay(&server.url, {
        let (seen, forges) = (seen.clone(), forges.clone());
        move |request, answer| {
            assert!(!request.windows(7).any(|bytes| bytes == b"payroll"));
            assert!(!answer.windows(7).any(|bytes| bytes == b"payroll"));
            seen.lock().push((request[..25].to_vec(), request.len(), answer.len()));
            if *forges.lock() && request.starts_with(b"POST /v1/similar/scores") {
                let end = answer.len();
                answer[end - 600..].fill(1);
            }
        }
    });
    let (own, via) = investigator(&site, "type = 's3.Get'", &url);
    let traffic = |probe: &str| {
        own.ok(&format!("similar {probe} {via}"));
        std::mem::take(&mut *seen.lock())
    };
    let first = traffic("payroll");
    assert_eq!(first.len(), 3);
    for probe in ["zzzzzz", "holiday --top 1", "--record record --top 100"] {
        assert_eq!(traffic(probe), first, "{probe}");
    }
    *forges.lock() = true;
    assert_eq!(traffic("payroll"), first);
}

#[test]
fn an_erasure_between_two_requests_starts_the_search_again() {
    let site = Arc::new(buckets());
    let _node = site.serve("node");
    let server = site.serve("serve");
    let admin = Arc::new(Mutex::new(Some(site.clone())));
    let url = relay(&server.url, move |request, _| {
        if let Some(site) = admin.lock().take_if(|_| request.starts_with(b"POST /v1/similar/scores")) {
            site.ok("admin erase --actor ana --reason asked --yes");
        }
    });
    let (own, via) = investigator(&site, "attributes.tenant = 'acme'", &url);
    assert_eq!(actors(&own.json(&format!("similar payroll {via}"))), ["bob"]);
}

#[test]
fn the_server_refuses_what_is_no_search_or_does_not_fit() {
    let site = buckets();
    site.write("moloch.toml", "[serve]\nsimilar_mib = 1\n");
    let server = site.serve("serve");
    let (own, via) = investigator(&site, "TRUE", &server.url);
    own.fails(&format!("similar payroll {via}"), 2, "similar_mib");
    let bearer = format!("Bearer {}", read(own.path("token")).trim());
    for step in [Step::Index, Step::Scores, Step::Rows] {
        server.post(step.path(), &[], [1]).is(401, "token");
        let (path, bytes) = (step.path(), step.max_request_bytes() + 1);
        let head = format!(
            "POST {path} HTTP/1.1\r\nauthorization: {bearer}\r\nconnection: close\r\ncontent-length: {bytes}\r\n\r\n"
        );
        assert_has(&rest(send(&server.url, head)), &["413"]);
    }
    server.post(Step::Scores.path(), &[("authorization", &bearer)], [9; 99]).is(400, "version 1");
    server.post(Step::Rows.path(), &[("authorization", &bearer)], [1, 0]).is(400, "too soon");
}

#[test]
#[ignore = "reads ../shared"]
fn with_shared_names_the_top_ten_are_those_of_exact_ngrams() {
    let site = Site::with_chain();
    site.ok(concat!("import ", env!("CARGO_MANIFEST_DIR"), "/../../shared/corpus/cloudtrail.jsonl.gz"));
    let groups = site.json("query --count-by type,actor,resource");
    let names = |group: &Value| {
        Vec::from_iter(group["values"].as_array().unwrap().iter().filter_map(Value::as_str).map(String::from))
    };
    let all = Vec::from_iter(groups.iter().map(|group| Ngrams::of(names(group).iter().map(String::as_str))));
    let mut random = StdRng::seed_from_u64(1);
    let mut recalled = 0;
    for round in 0..15 {
        let name = names(groups.choose(&mut random).unwrap()).pop().unwrap();
        let text = match round % 3 {
            0 => name.replacen(['e', 'a', 'o'], "x", 2),
            1 => Vec::from_iter(name.rsplit(['-', '/', ':', '.'])).join("_"),
            _ => name + "-backup",
        };
        let probe = Ngrams::of([&*text]);
        let mut exact = Vec::from_iter(all.iter().map(|own| own.cosine(&probe)));
        exact.sort_by(|one, other| other.total_cmp(one));
        let found = json_lines(&succeed(site.command("similar --json --").arg(&text)));
        recalled += found.iter().filter(|row| row["score"].as_f64().unwrap() > exact[9] - 1e-4).count();
    }
    assert!(recalled >= 135, "{recalled} of 150");
}
