use std::fs;

use moloch_core::{Event, Role};
use moloch_crypto::Algorithm::Ed25519;
use moloch_protocol::{
    ids::StreamId,
    sealing::{Batch, Sealer},
};

use super::{Shown, Ui};
use crate::{
    harness::{Site, eventually, numbered},
    mock_witness::Witness,
};

fn site_with(events: u64) -> Site {
    let site = Site::with_chain();
    site.write("events.jsonl", numbered(0..events));
    site.ok("import events.jsonl");
    site
}

#[test]
fn kept_counts_follow_new_events_erasures_and_grants() {
    let site = Site::with_chain();
    let ui = Ui::start(&site, "");
    ui.ask("/views/events", "").has("This chain has no events");
    ui.ask("/parts/total", "").has(">0 events<");
    let counts = |ui: &Ui, events: u64| {
        ui.ask("/parts/total", "").has(&format!(">{events} events<"));
        let summary = ui.ask("/parts/summary", "all=1");
        summary.has(&format!(">{events} matching events"));
        summary
    };
    counts(&ui, 0);
    let all: Vec<u64> = (0..4).map(|_| site.append("--type login --actor ana")).collect();
    counts(&ui, 4).has("#/events?actor=ana");
    site.ok(&format!("admin erase {} --reason first --yes", all[1]));
    site.ok(&format!("admin erase {} {} --reason second --yes", all[0], all[1]));
    counts(&ui, 2);
    ui.ask("/parts/total", "").has("and 2 erased");
    ui.ask("/views/event", format!("index={}", all[1])).has("This event was erased").has("first").has("<polygon");

    let late = site.enrol("late", "reader");
    let theirs = Ui::start(&site, &format!("--key {}", late.path("keys/late.key")));
    counts(&theirs, 2).has("sealed").lacks("ana");
    theirs.ask("/views/events", "actor=ana").has("could not be tested").has("in 2 events");
    theirs.ask("/parts/summary", "actor=ana&all=1").has("At least 0");
    site.ok("grant late");
    counts(&theirs, 2).has("ana").lacks("sealed");
}

#[test]
fn an_export_is_what_query_prints_or_it_breaks_off() {
    let site = site_with(3000);
    site.ok("append --type =formula --actor +1");
    let ui = Ui::start(&site, "");
    for format in ["csv", "json"] {
        let (file, shown) = ui.export(&format!("format={format}"));
        assert!(file.unwrap() == site.ok(&format!("query --{format}")).as_bytes(), "{format}");
        shown.has("Exported 3,001 events");
    }
    site.guarded_event();
    let (file, shown) = ui.export("format=json&actor=%2B1");
    shown.has("The export was stopped");
    assert_eq!(file, None);
    let (file, shown) = ui.export("format=json&actor=%2B1&partial=1");
    shown.has("Exported 1 event").has("cannot be tested: 1 event");
    assert_eq!(file.unwrap(), site.ok("query --actor +1 --partial --json").as_bytes());
}

#[test]
fn a_preview_shows_what_its_file_proves_and_a_forgery_fails() {
    let site = Site::with_chain();
    let index = site.append("--type deploy --actor secret-actor --attr amount:=120 --attr note=secret-note");
    site.ok("append --type deploy --actor bob --attr amount:=7");
    let ui = Ui::start(&site, "");
    let verify = |shown: &Shown, options: &str| {
        site.write("made.proof", ui.download(&shown.has("The proof is valid").0).unwrap());
        site.ok(&format!("verify made.proof --trust trust.toml {options}"));
    };
    let single = ui.ask("/parts/proof", format!("index={index}&reveal=type&reveal=attributes.amount"));
    verify(single.has("deploy").has(">120<").lacks("secret-"), "--expect type=deploy --expect amount=120");
    let mut file = fs::read(site.path("made.proof")).unwrap();
    ui.ask("/upload", &file).has("The proof is valid").has("today extends").lacks("secret-");
    let foreign = Ui::start(&Site::with_chain(), "");
    foreign.ask("/upload", &file).lacks("The proof is valid");
    let middle = file.len() / 2;
    file[middle] ^= 1;
    for forged in [&file[..], &file[..middle], b""] {
        ui.ask("/upload", forged).has("does not verify").lacks("deploy");
    }

    let pack = ui.ask("/parts/proof", "actor=bob&complete=1");
    verify(pack.has("discloses sealed values of events that do not match"), "--actor bob --complete");
    let attestation = ui.ask("/parts/proof", "type=deploy&claim=range&subject=amount&min=0&max=500");
    verify(attestation.lacks(">120<"), "--type deploy --range amount=0..500");
    ui.ask("/parts/proof", "type=deploy&claim=member&subject=actor&set=bob%0D%0Aeve")
        .has(&format!("is false of event {index}"))
        .lacks("/downloads/");
}

#[test]
fn a_malformed_event_is_shown_as_such() {
    let site = Site::with_chain();
    let twin = site.twin();
    // Under one name and number, the two chains list different keys, so the twin's wrap does not open here.
    let eve = site.enrol("eve", "reader");
    twin.enrol("eve", "reader");
    let chain = site.chain();
    let key = site.key(Role::Writer);
    let mut batch = Batch::default();
    let domains = chain.trust().domains();
    batch.push(&Event::new("careless").actor("ana")).unwrap();
    let sealer = Sealer::start(domains, &twin.chain().governance().unwrap(), &key, None).unwrap();
    let bundle = sealer.seal(domains, StreamId([1; 16]), 0, &batch).sign(domains, &key, [0; 32], &[], true);
    let index = chain.client().unwrap().submit(&bundle).unwrap().first();

    let ui = Ui::start(&site, &format!("--key {}", eve.path("keys/eve.key")));
    ui.ask("/views/events", "").has(">malformed<").has("Malformed events");
    ui.ask("/views/event", format!("index={index}")).has("This event is malformed").lacks(">verified<");
    ui.ask("/views/event", format!("index={}", index.0 + 1)).has("ends a block");
    ui.ask("/views/event", "index=18446744073709551615").has("here is no entry");
}

#[test]
fn damage_is_named_and_the_rest_is_still_listed() {
    let site = Site::with_chain();
    site.ok("admin set-policy --built-in all_public");
    let [first, lost, last] =
        ["one", "needle-needle", "three"].map(|text| site.append(&format!("--policy all_public --type {text}")));
    site.damage(b"needle-needle");
    let ui = Ui::start(&site, "");
    let page = ui.ask("/views/events", "");
    assert_eq!(page.has("Some events are damaged").rows(), [last, first]);
    ui.ask("/parts/summary", "all=1").has("At least 2 matching").has("Some events are damaged");
    ui.ask("/views/event", format!("index={lost}")).has("failed a check").lacks(">verified<");
    let (file, shown) = ui.export("format=csv");
    shown.has("failed a check");
    assert_eq!(file, None);
}

#[test]
fn a_remote_chain_is_tailed_and_its_absence_explained() {
    let site = Site::with_chain();
    let remote = site.enrol("remote", "reader");
    let node = site.serve("node");
    remote.connect(&site, &node.url);
    let ui = Ui::start(&remote, "");
    let mut tail = ui.patches("/parts/tail", b"actor=private-name&seen=1&erased=0.0");
    site.ok("append --type login --actor other");
    let index = site.append("--type login --actor private-name");
    assert_eq!(Shown(tail.find(|(id, _)| id == "rows").unwrap().1).rows(), [index]);
    ui.ask("/views/chain", "").has("held here").has("add the reader remote").has("The trust file requires none");
    assert!(!node.stop("TERM").contains("private-name"));
    assert!(tail.any(|(_, html)| html.contains("Trying again")));
    for view in ["/views/events", "/views/chain"] {
        ui.ask(view, "").has("The chain cannot be reached").has("Try again");
    }
}

#[test]
fn witnesses_are_shown_and_proofs_and_reports_end_where_they_have_cosigned() {
    let site = Site::with_chain();
    let witness = Witness::start("outside", Ed25519);
    site.write("moloch.toml", format!("[node]\nwitness_seconds = 1\n{}", witness.table()));
    site.ok(&format!("trust --witness {}", witness.cosigner.vkey()));
    let ui = Ui::start(&site, "");
    ui.ask("/views/chain", "").has("outside").has("No proof can be made yet");

    let first = site.append("--type login");
    let node = site.serve("node");
    eventually(|| node.metric("witnessed_entries{witness=\"outside\"}") > first);
    node.stop("TERM");
    site.append("--type login");
    ui.ask("/views/chain", "").has("A proof takes 1 of them").has("the log has 2 more");
    ui.ask("/parts/proof", "type=login").has("Witnessed by outside").has("It ends at the newest witnessed checkpoint");
    assert_eq!(site.json("report -o report.html")[0]["events"], 1);
}

#[test]
fn a_homes_own_node_is_found_again_wherever_it_comes_back_and_its_files_meanwhile() {
    let site = Site::with_chain();
    let start = || site.serve("node --tls-name 127.0.0.1");
    let node = start();
    let ui = Ui::start(&site, "");
    let mut events = vec![site.append("--type first")];
    assert_eq!(ui.ask("/views/events", "order=oldest").rows(), events);
    node.stop("TERM");
    events.push(site.append("--type second"));
    assert_eq!(ui.ask("/views/events", "order=oldest").rows(), events);

    let node = start();
    events.push(site.append("--type third"));
    let reads = site.count("--system --type moloch.reads");
    assert_eq!(ui.ask("/views/events", "order=oldest").rows(), events);
    node.stop("TERM");
    assert!(site.count("--system --type moloch.reads") > reads, "it read through the new node");
}

#[test]
fn a_preview_says_what_it_carries_and_lacks_and_goes_with_an_erasure() {
    let site = Site::with_chain();
    let index = site.append("--type login --actor ana");
    site.guarded_event();
    let ui = Ui::start(&site, "");
    let pack = ui.ask("/parts/proof", "actor=ana&complete=1");
    pack.has("does not account for every event").has("--partial").lacks("notice good");
    ui.ask("/upload", ui.download(&pack.0).unwrap()).has("does not account for every event").lacks("notice good");
    ui.ask("/parts/proof", "type=login&complete=1&until=2100-01-01").has("NOT complete").lacks("notice good");

    let single = ui.ask("/parts/proof", format!("index={index}&reveal=writer"));
    single.has("the name of each legal hold").has("notice good");
    assert!(ui.download(&single.0).is_some());
    site.ok(&format!("admin erase {index} --reason ticket-1 --yes"));
    assert_eq!(ui.download(&single.0), None);
}

#[test]
fn a_record_is_shown_whole_up_to_its_limit_and_an_export_is_escaped() {
    let site = Site::with_chain();
    let record = |numbers| format!("{{\"type\":\"big\",\"metadata\":[{}\"the end\"]}}\n", "1,".repeat(numbers));
    site.write("events.jsonl", record(100_000) + &record(140_000) + "{\"type\":\"a\\u202eb\\u009b\"}\n");
    site.ok("import events.jsonl");
    let ui = Ui::start(&site, "");
    let [whole, cut] = [0, 1].map(|at| site.json("query --type big")[at]["index"].clone());
    ui.ask("/views/event", format!("index={whole}")).has("the end").lacks("Only the start");
    ui.ask("/views/event", format!("index={cut}")).lacks("the end").has("Only the start");
    let exported = String::from_utf8(ui.export(&format!("format=json&after={cut}")).0.unwrap()).unwrap();
    assert!(exported.is_ascii() && exported.contains("u202e"), "{exported}");
    assert_eq!(exported, site.ok(&format!("query --after {cut} --json")));
}

#[test]
fn an_expression_searches_and_each_value_of_a_record_links_to_one() {
    let site = crate::questions::payments();
    site.archive();
    let ui = Ui::start(&site, "");
    let search = "where=metadata.items%5B*%5D.sku+%3D+%27sku-7%27";
    let rows = ui.ask("/views/events", search).has(r#"<option value="metadata.items[*].sku">"#).rows();
    assert_eq!(rows, [site.json("query --attr n:=7")[0]["index"].as_u64().unwrap()]);
    ui.ask("/views/event", format!("index={}", rows[0])).has(&format!("#/events?{search}"));
    ui.ask("/parts/summary", "where=actor+%3C%3E+%27eve%27").has(">40 matching events").has("ana").lacks("?actor=eve");
    ui.ask("/views/events", "where=acter+%3D+%27%3Cb%3E%27").has("did you mean actor").lacks("<b>");
}

#[test]
fn an_event_leads_to_similar_ones_until_they_are_erased() {
    let site = crate::similar::buckets();
    let _node = site.serve("node");
    let ui = Ui::start(&site, "");
    ui.ask("/views/event", "index=2").has("Similar events").has("/parts/similar?index=2");
    let found = ui.ask("/parts/similar", "index=2");
    found.has("payro11-reports").has("&lt;b&gt;payroll").lacks("<b>");
    let link = found.0.split("href=\"#/events?").nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(ui.ask("/views/events", link).rows(), [3, 2]);
    site.ok("admin erase --actor bob --reason asked --yes");
    ui.ask("/parts/similar", "index=2").has("holiday-photos").lacks("payro11");
}
