//! The pages of a search list every match once, in the order of the events' times.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::Ui;
use crate::harness::{Site, numbered};

/// The indexes of the matches, from the oldest.
fn by_time(site: &Site, filters: &str) -> Vec<u64> {
    let place = |event: &serde_json::Value| {
        (event["time"].as_str().unwrap().parse::<moloch_core::Time>().unwrap(), event["index"].as_u64().unwrap())
    };
    let mut places: Vec<_> = site.json(&format!("query {filters}")).iter().map(place).collect();
    places.sort();
    places.into_iter().map(|(_, index)| index).collect()
}

/// Walks a search's pages to the last and back to the first, and gives their rows.
fn walk(ui: &Ui, values: &str) -> Vec<u64> {
    let mut page = ui.ask("/views/events", values);
    let mut pages = vec![page.lacks("rel=\"prev\"").rows()];
    while page.0.contains("rel=\"next\"") {
        page = ui.ask("/views/events", format!("{values}&from={}", page.rows().last().unwrap()));
        pages.push(page.rows());
    }
    for earlier in pages.iter().rev().skip(1) {
        page = ui.ask("/views/events", format!("{values}&to={}", page.has("rel=\"prev\"").rows()[0]));
        assert_eq!(page.rows(), *earlier, "{values}");
    }
    page.lacks("rel=\"prev\"");
    pages.concat()
}

#[track_caller]
fn assert_lists(ui: &Ui, values: &str, mut expected: Vec<u64>) {
    assert_eq!(walk(ui, &format!("{values}&order=oldest")), expected, "{values}");
    expected.reverse();
    assert_eq!(walk(ui, values), expected, "{values}");
}

#[test]
fn pages_list_what_query_does_in_either_order() {
    let site = Site::with_chain();
    site.write("events.jsonl", numbered(0..120));
    site.ok("import events.jsonl");
    site.ok("append --type other --actor bob --resource door --outcome denied --attr n=7 --time 2020-01-01T00:00:00Z");
    let ui = Ui::start(&site, "");
    let searches = [
        ("", ""),
        ("actor=ana&after=9&before=110", "--actor ana --after 9 --before 110"),
        ("attr=n%3A%3D7", "--attr n:=7"),
        ("attr=n%3D7&type=other&resource=door&outcome=denied", "--attr n=7"),
        ("grep=bo&until=2021-01-01", "--grep bo"),
        ("since=2020-01-01+00:00:00&until=2020-01-01+00:00:01+UTC", "--type other"),
        ("since=24h", "--since 24h"),
        ("system=1", "--system"),
    ];
    for (values, filters) in searches {
        let expected = by_time(&site, filters);
        let counted = ui.ask("/parts/summary", format!("{values}&all=1"));
        counted.has(&format!(">{} matching event", expected.len())).lacks("partial").lacks("At least");
        assert_lists(&ui, values, expected);
    }
    ui.ask("/views/events", "since=soon").has("value=\"soon\"").has("a time has a zone");
    ui.ask("/views/events", "actor=nobody").has("No event matches");
    ui.ask("/views/events", "attr=n%3D8").has("n:=8 (an integer)");
    ui.ask("/views/events", "attr=n%3D8&attr=n%3D7").has("given twice");
    ui.ask("/views/events", "chain=0123456789ab").has("is for the chain 0123456789ab").lacks("<table");
}

#[test]
fn the_order_is_by_time_however_the_log_has_the_events() {
    let mut random = StdRng::seed_from_u64(14);
    let reversed = (0..150).map(|n| 3000 - n);
    let tied = [2990; 70];
    let scattered: Vec<i64> = (0..100).map(|_| random.random_range(2800..3100)).collect();
    let event = |second| {
        let time = moloch_core::Time::from_nanos(1_700_000_000_000_000_000 + second * 1_000_000_000);
        format!("{}\n", json!({"type": "test", "time": time.to_string()}))
    };
    let events: String = reversed.chain(tied).chain(scattered).map(event).collect();
    for policy in ["default", "all_encrypted"] {
        let site = Site::with_chain();
        site.write("events.jsonl", &events);
        site.ok(&format!("import events.jsonl --policy {policy}"));
        assert_lists(&Ui::start(&site, ""), "", by_time(&site, ""));
    }
}
