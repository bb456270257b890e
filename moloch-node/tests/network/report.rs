//! `moloch report`.

use moloch_core::Time;

use crate::harness::{Site, assert_has, read};

fn quarter() -> Site {
    let site = Site::with_chain();
    for (time, more) in [
        ("2025-12-31T23:59:59Z", "--type early"),
        ("2026-01-01T00:00:00Z", "--type <script>alert(1)</script> --resource door --outcome denied"),
        ("2026-03-31T23:59:59Z", "--type login --attr note=secret-note --metadata \"secret-record\""),
        ("2026-04-01T00:00:00Z", "--type late"),
        ("2026-02-01T00:00:00Z", "--type secret-type --resource secret-resource --policy all_encrypted"),
    ] {
        site.ok(&format!("append --actor secret-actor --time {time} {more}"));
    }
    site
}

#[test]
fn a_report_counts_its_period_and_shows_a_sealed_value_only_if_told_to() {
    let site = quarter();
    let period = "report --since 2026-01-01 --until 2026-04-01 -o report.html";
    assert_eq!(site.json(&format!("{period} --reveal time"))[0]["events"], 3);
    let page = read(site.path("report.html"));
    assert!(page.contains("The audit passed") && page.contains("&lt;script&gt;") && !page.contains("door"), "{page}");
    assert!(site.ok("report --reveal resource").contains("door"));
    assert!(!page.contains(">early<") && !page.contains(">late<") && !page.contains("secret-"), "{page}");

    let whole = site.ok("report");
    assert!(whole.contains("<dd>5</dd>") && whole.contains("since their time is sealed: 1 event"), "{whole}");
    for absent in ["secret-", "<script", "href=", "src=", "http://", "https://", "@import"] {
        assert!(!whole.contains(absent), "{absent}");
    }
    let revealed = site.ok("report --reveal actor");
    assert_eq!(revealed.matches("secret-").count(), revealed.matches("secret-actor").count().max(1));

    site.fails("report --reveal metadata", 2, "counts the time");
    site.fails("report --since 2026-02-01 --until 2026-01-01", 2, "period is empty");
    site.fails("report -o keys/reader.key", 2, "not overwritten");
}

#[test]
fn a_report_lists_acts_and_erasures_and_its_checkpoint_can_be_audited_against() {
    let site = quarter();
    site.ok("admin erase --type early --reason retention-ended --yes");
    site.ok("admin hold --name case-9 --type late --reason litigation");
    let page = site.ok("report --since 1h");
    for words in ["retention-ended", "<dt>Events erased</dt><dd>1<", "case-9", "start the chain"] {
        assert!(page.contains(words), "{words}: {page}");
    }
    assert!(!site.ok("report --since 2100-01-01").contains("retention-ended"));
    site.write("kept", page.split_once("id=\"checkpoint\">").unwrap().1.split_once("</pre>").unwrap().0);
    assert!(site.ok("report --against kept").contains("extends the kept checkpoint"));
}

#[test]
fn the_report_of_a_damaged_chain_says_so_and_fails() {
    let site = quarter();
    site.damage(b"alert(1)");
    site.fails("report -o report.html", 1, "which the report lists");
    let page = read(site.path("report.html"));
    assert!(page.contains("The audit failed") && !page.contains("The audit passed"), "{page}");
}

#[test]
fn a_period_has_the_erasures_of_its_events_whenever_those_were_ordered() {
    let site = Site::with_chain();
    site.append("--type before");
    let start = Time::now();
    site.append("--type gone --actor ana");
    site.append("--type gone");
    site.append("--type kept");
    let end = Time::now();
    site.append("--type after");
    site.ok("admin erase --type gone --reason first-order --yes");
    site.ok("admin erase --type before --reason second-order --yes");
    let report = || site.ok(&format!("report --since {start} --until {end} --reveal actor"));
    assert_has(&report(), &["<dt>Events erased</dt><dd>2</dd>", "first-order", "(none)"]);
    assert!(!report().contains("second-order"));

    // An event that was committed later may have been dated within the period.
    site.ok("admin erase --type after --reason third-order --yes");
    assert_has(&report(), &["<dt>Events erased</dt><dd>2 to 3</dd>", "third-order"]);
}

#[test]
fn a_large_orders_reason_comes_before_its_indexes() {
    let site = Site::with_chain();
    site.write("events.jsonl", "{\"type\":\"gone\"}\n{\"type\":\"kept\"}\n".repeat(1000));
    site.ok("import events.jsonl");
    site.ok("admin erase --type gone --reason the-reason --yes");
    assert_has(&site.ok("report"), &["erase, because &quot;the-reason&quot;", "and 988 more ranges"]);
}
