//! Exit status 0 means that what was demanded is proven, and that an answer is whole.

use std::fs;

use crate::harness::*;

#[test]
fn a_proof_of_no_event_meets_no_demand_about_events() {
    let site = Site::with_chain();
    site.append("--type refund --attr amount:=120");
    site.ok("backup copy");
    site.ok("attest --type refund --range amount=0..100 --complete -o keyless.proof --home copy");
    for demand in ["", "--type refund --range amount=0..100", "--type refund --range amount=0..100 --complete"] {
        site.fails(&format!("verify keyless.proof {demand}"), 1, "did not open 1 event");
    }
    site.fails("verify keyless.proof --type refund --range amount=0..100 --partial", 1, "shows no event");

    site.ok("prove --type approval --complete -o none.proof");
    site.ok("verify none.proof --type approval --complete");
    site.fails("verify none.proof --type approval", 1, "shows no event");
    site.fails("verify none.proof --type approval --complete --expect actor=ana", 1, "shows no event");
    site.fails("attest --type approval --know actor --challenge x --complete -o known.proof", 2, "no event matches");
}

#[test]
fn erasing_the_offender_makes_no_claim_pass() {
    let site = Site::with_chain();
    site.write("approved.txt", "ci\nops\n");
    site.append("--type deploy --actor ci");
    site.append("--type deploy --actor mallory");
    site.ok("admin erase --actor mallory --reason ticket-1 --yes");
    let claim = "--type deploy --actor-in approved.txt --complete";
    site.ok(&format!("attest {claim} -o who.proof"));
    site.fails(&format!("verify who.proof {claim}"), 1, "1 erased events may have matched");
    assert_has(&site.ok(&format!("verify who.proof {claim} --allow-erased")), &["NOT complete"]);
    assert_eq!(site.json("verify who.proof")[0]["complete"], false);
}

#[test]
fn a_pack_is_complete_only_up_to_when_it_was_signed() {
    let site = Site::with_chain();
    site.append("--type deploy --time 2020-01-01T00:00:00Z");
    for (bound, words) in [
        ("--until 2100-01-01", "may be missing"),
        ("--since 2100-01-01", "may be missing"),
        ("--before 900", "may match"),
    ] {
        assert_has(&site.says(&format!("prove {bound} --complete -o pack.proof")), &["will refuse this"]);
        site.fails(&format!("verify pack.proof {bound} --complete"), 1, words);
        assert_eq!(site.json("verify pack.proof")[0]["complete"], false);
    }
    site.ok("prove --until 2021-01-01 --complete -o pack.proof");
    site.ok("verify pack.proof --until 2021-01-01 --complete --signed-since 1d");
    site.fails("verify pack.proof --signed-since 2100-01-01", 1, "which is before 2100");
}

#[test]
fn verify_demands_and_says_no_more_than_is_so() {
    let site = Site::with_chain();
    let text = site.append("--type refund --actor ana --attr amount=120 --metadata \"ana\"");
    let integer = site.append("--type refund --attr amount:=120");
    site.ok(&format!("prove {text} --reveal amount -o text.proof"));
    site.ok(&format!("prove {integer} --reveal amount -o integer.proof"));
    site.ok("verify integer.proof --expect amount:=120");
    site.fails("verify text.proof --expect amount:=120", 1, "is not the integer 120");
    assert_has(&site.ok("verify text.proof --expect amount=120"), &["The proof shows 1 event of that log"]);

    site.write("names.txt", "ana\nbob\n");
    site.ok(&format!("attest {text} --actor-in names.txt --reveal metadata -o open.proof"));
    let words = site.ok("verify open.proof");
    assert!(words.contains("also shows the metadata") && !words.contains("values are not shown"), "{words}");
    site.ok(&format!("attest {text} --know actor --challenge x -o known.proof"));
    assert_has(&site.ok("verify known.proof"), &["can open the commitment", "or that the event has none"]);
    site.ok(&format!("attest {integer} --range amount=..500 -o open-range.proof"));
    assert_has(&site.ok("verify open-range.proof"), &["is at most 500"]);
}

#[test]
fn a_damaged_newest_checkpoint_gives_no_short_answer() {
    for events in 2..4 {
        let site = Site::with_chain();
        for _ in 0..events {
            site.append("--type login");
        }
        let note = site.ok("checkpoint");
        let root = note.lines().nth(2).unwrap();
        let slots = ["data/checkpoint-a", "data/checkpoint-b"].map(|name| site.path(name));
        let newest = slots.iter().find(|path| read(path).contains(root)).unwrap();
        let mut bytes = fs::read(newest).unwrap();
        bytes[100] ^= 1;
        fs::write(newest, bytes).unwrap();

        fs::rename(site.path("keys/validator.key"), site.path("validator.key")).unwrap();
        for line in ["query --count", "report -o report.html", "audit", "prove --complete -o all.proof"] {
            site.fails(line, 1, "");
        }
        site.fails("query --count", 1, "is damaged or missing");
        assert_has(&read(site.path("report.html")), &["The audit failed"]);

        fs::rename(site.path("validator.key"), site.path("keys/validator.key")).unwrap();
        assert_eq!(site.count(""), events);
        site.ok("audit");
    }
}
