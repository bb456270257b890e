//! Nothing sealed is given away without the consent of someone who was told what it is.

use std::{fs, path::Path};

use crate::harness::*;

#[test]
fn a_pack_that_shows_others_sealed_values_takes_consent() {
    let site = Site::with_chain();
    site.append("--type login --actor bob");
    site.append("--type login --actor bystander");
    site.fails("prove --actor bob --complete -o bob.proof", 2, "--yes");
    assert!(!Path::new(&site.path("bob.proof")).exists());
    site.ok("prove --actor bob --complete -o bob.proof --yes");
    assert_has(&read(site.path("bob.proof")), &["bystander"]);
}

#[test]
fn a_proof_that_names_its_writer_says_that_it_carries_holds_and_reasons() {
    let site = Site::with_chain();
    let index = site.append("--type login");
    site.ok(&format!("admin hold {index} --name case-7 --reason litigation"));
    let said = site.says(&format!("prove {index} --reveal writer -o event.proof"));
    assert_has(&said, &["the name of each legal hold (1)", "reason and indexes of each hold and erasure (1)"]);
    assert!(!site.says(&format!("prove {index} --reveal type -o event.proof")).contains("legal hold"));
    assert!(!read(site.path("event.proof")).contains("litigation"));
}

#[test]
fn a_protected_key_is_rotated_into_a_protected_one() {
    let site = Site::with_chain();
    site.write("phrase", "a long phrase");
    site.ok("key new soc --role reader -o soc.key --passphrase --passphrase-file phrase");
    site.ok("key rotate soc.key -o soc-2.key --passphrase-file phrase");
    assert!(moloch_core::KeyFile::from_text(&read(site.path("soc-2.key"))).unwrap().is_protected());
}

#[test]
fn an_import_is_known_again_after_rotations_and_an_erased_one_stays_away() {
    let site = Site::with_chain();
    site.write("log.jsonl", numbered(0..3));
    site.ok("import log.jsonl");
    site.ok("admin erase --attr n:=1 --reason ticket-1 --yes");
    for end in [5, 7] {
        site.ok("key rotate keys/writer.key -o next.key");
        site.ok("admin rotate-key next.key.pub");
        fs::rename(site.path("next.key"), site.path("keys/writer.key")).unwrap();
        fs::remove_file(site.path("next.key.pub")).unwrap();
        site.write("log.jsonl", numbered(0..end));
        assert_eq!(site.json("import log.jsonl")[0]["imported"], 2);
    }
    assert_eq!(numbers(&site), [0, 2, 3, 4, 5, 6]);
}

#[test]
fn each_admin_is_shown_what_an_act_does_to_access() {
    let site = Site::with_chain();
    let second = site.enrol("second", "admin");
    site.ok("admin set-quorum 2");
    site.ok("key new soc --role reader -o soc.key");
    let effects = ["under the policy default, the reader soc (key 5) opens: actor", "under the policy all_encrypted"];
    assert_has(&site.says("admin add-key soc.key.pub --propose act.toml"), &effects);
    assert_has(&second.says(&format!("admin sign {}", site.path("act.toml"))), &effects);
    site.ok("admin submit act.toml");

    // The effects are computed from acts whose hash the signed one names, so the proposer cannot shape them.
    site.ok("admin revoke-key soc --propose revoke.toml");
    let earlier = |name| read(site.path(name)).lines().find(|line| line.starts_with("# earlier")).unwrap().to_owned();
    site.write("forged.toml", read(site.path("revoke.toml")).replace(&earlier("revoke.toml"), &earlier("act.toml")));
    second.fails(&format!("admin sign {}", site.path("forged.toml")), 1, "does not follow the earlier acts");
}

#[test]
fn no_writer_can_choose_to_seal_nothing_unless_the_admins_have() {
    let site = Site::with_chain();
    let append = "append --type login --actor ana --policy all_public";
    site.fails(append, 2, "set-policy --built-in");
    assert_has(&site.says("admin set-policy --built-in all_public"), &["these become PUBLIC"]);
    site.ok(append);
    site.ok("admin disable-policy all_public");
    site.fails(append, 3, "may not write");
    assert_eq!(site.count("--actor ana"), 1);

    let strict = Site::empty();
    strict.ok("init --policy all_encrypted");
    strict.fails("append --type login --policy default", 2, "no policy named");
}

#[test]
fn one_attribute_cannot_pose_as_several() {
    let site = Site::with_chain();
    site.write("event.jsonl", r#"{"type":"login","attributes":{"mfa=\"yes\" role":"admin"}}"#);
    site.ok("import event.jsonl");
    assert_has(&site.ok("show 2"), &[r#""mfa=\"yes\" role"="admin""#]);
}
