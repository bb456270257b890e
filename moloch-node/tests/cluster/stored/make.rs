//! Makes a home that uses every feature which leaves something stored, and a cluster beside it.

use std::fs;

use moloch_crypto::Algorithm;

use super::{Expected, VALIDATORS, append_to_trial};
use crate::{
    harness::{Site, eventually},
    mock_witness::Witness,
    trial::free_ports,
};

pub const IDEMPOTENT_APPEND: &str =
    "append --type deploy --actor ci --time 2026-03-01T10:00:00Z --idempotency-key build-1";
const LOGINS: &str = "\
2026-03-01T09:30:00Z web sshd[7]: Accepted password for root from 192.0.2.1 port 50022 ssh2
2026-03-01T09:30:05Z web sshd[8]: Failed password for guest from 192.0.2.2 port 50023 ssh2
2026-03-01T09:30:09Z web sshd[9]: Accepted publickey for ci from 192.0.2.3 port 50024 ssh2
";
const PAYROLL: &str = r#"name = "payroll"
public = ["time", "type", "outcome"]
writers = ["writer"]

[[compartment]]
fields = ["actor", "attributes", "metadata"]
custodians = ["legal", "security", "council"]
threshold = 2

[[compartment]]
fields = ["resource"]
readers = ["reader"]
searchable = ["resource"]
"#;

#[derive(Default)]
struct Maker {
    requests: Vec<String>,
    expected: Expected,
}

pub fn fixture() -> Site {
    let site = Site::with_chain();
    let mut maker = Maker::default();
    fs::create_dir(site.path("outside")).unwrap();
    maker.events(&site);
    maker.custody(&site);
    maker.keys(&site);
    maker.proofs(&site);
    maker.node(&site);
    maker.cluster(&site);
    maker.archive(&site);
    maker.quorum(&site);
    site.ok("backup backup");
    maker.ask(["query", "query --system", "audit --open --against kept.checkpoint", "audit --home backup"]);
    let Maker { requests, mut expected } = maker;
    expected.answers = requests.into_iter().map(|request| (request.clone(), site.json(&request))).collect();
    site.write("expected.json", serde_json::to_string_pretty(&expected).unwrap());
    site
}

fn index(site: &Site, line: &str) -> u64 {
    site.json(line)[0]["index"].as_u64().unwrap()
}

fn add_key(site: &Site, name: &str, options: &str) {
    site.ok(&format!("key new {name} {options} -o outside/{name}.key"));
    site.ok(&format!("admin add-key outside/{name}.key.pub"));
}

impl Maker {
    fn ask<const N: usize>(&mut self, requests: [&str; N]) {
        self.requests.extend(requests.map(str::to_owned));
    }

    fn events(&mut self, site: &Site) {
        for policy in ["default", "all_encrypted", "all_public"] {
            if policy == "all_public" {
                site.ok("admin set-policy --built-in all_public");
            }
            let fields = r#"--actor clerk --resource till/1 --outcome denied --attr amount:=120 --attr note=Zürich"#;
            site.ok(&format!(r#"append --type refund --policy {policy} {fields} --metadata {{"a":[1,null]}}"#));
        }
        site.ok("append --type bare --receipt bare.receipt");
        site.ok(IDEMPOTENT_APPEND);
        site.write("auth.log", LOGINS);
        site.ok("import auth.log");
        site.write("kept.checkpoint", site.ok("checkpoint"));
        site.write("first-trust.toml", site.ok("trust"));

        let erased = index(site, "query --actor guest");
        site.ok("admin hold --actor guest --name inquiry --reason case-1");
        site.ok("admin hold --actor root --name standing --reason case-2");
        site.ok("admin release-hold inquiry");
        site.ok(&format!("admin erase {erased} --reason request-1 --yes"));
        self.ask([
            &format!("show {erased}"),
            "query --actor clerk --partial",
            "query --attr amount:=120 --partial",
            "query --resource till/1",
        ]);
        self.ask(["verify bare.receipt --trust first-trust.toml"]);
    }

    fn custody(&mut self, site: &Site) {
        for name in ["legal", "security", "council"].iter() {
            add_key(site, name, "--role custodian");
        }
        site.write("payroll.toml", PAYROLL);
        site.ok("admin set-policy payroll.toml");
        let event =
            index(site, "append --policy payroll --type salary --actor hr-job --resource contract/1 --attr sum:=7");
        let request = site.json(&format!("open request {event} --reason case-3"))[0]["request"].clone();
        for custodian in ["legal", "council"] {
            site.ok(&format!("open approve {request} --key outside/{custodian}.key --yes"));
        }
        self.ask([&format!("open finish {request}"), "query --resource contract/1"]);
    }

    fn keys(&mut self, site: &Site) {
        add_key(site, "soc", "--role reader");
        site.ok("grant soc --policy default");
        add_key(site, "auditor", "--role auditor");
        add_key(site, "mirror", "--role replica");
        for strength in [44, 87] {
            add_key(site, &format!("writer-{strength}"), &format!("--role writer --scheme ed25519+ml-dsa-{strength}"));
            site.ok(&format!("append --type hybrid --actor ci --key outside/writer-{strength}.key"));
        }
        site.ok("admin revoke-key writer-44");
        for role in ["writer", "validator"] {
            site.ok(&format!("key rotate keys/{role}.key -o keys/{role}-2.key"));
            site.ok(&format!("admin rotate-key keys/{role}-2.key.pub"));
        }
        site.ok("append --type deploy --actor ops");
        self.ask(["query --actor ci --key outside/soc.key --partial"]);
    }

    fn proofs(&mut self, site: &Site) {
        site.write("approved.txt", "ci\nops\n");
        let proofs = [
            ("prove 2", ""),
            ("prove 2 --reveal time,type,actor,resource,outcome,attributes,metadata,writer", "--expect actor=clerk"),
            ("prove 8 --reveal amount,metadata", ""),
            ("prove --type refund --reveal actor --complete", "--type refund --complete"),
            ("prove --extends kept.checkpoint", "--extends kept.checkpoint"),
            (
                "attest --type deploy --actor-in approved.txt --complete",
                "--type deploy --actor-in approved.txt --complete",
            ),
            ("attest --type refund --range amount=0..500", "--type refund --range amount=0..500"),
            ("attest 2 --know actor --challenge 4f1c --proven", "--know actor --challenge 4f1c"),
        ];
        for (number, (make, require)) in proofs.into_iter().enumerate() {
            let consent = if make.contains("--complete") { " --yes" } else { "" };
            site.ok(&format!("{make} -o {number}.proof{consent}"));
            let require = require.replace("--complete", "--allow-erased --complete");
            self.ask([&format!("verify {number}.proof {require}")]);
        }
    }

    /// A running writer's session, a shipper's token, a record of reads, and witnesses.
    fn node(&mut self, site: &Site) {
        let witnesses = [Witness::start("one", Algorithm::Ed25519), Witness::start("two", Algorithm::MlDsa44)];
        site.write(
            "moloch.toml",
            format!("[node]\nwitness_seconds = 1\n{}", witnesses.each_ref().map(Witness::table).concat()),
        );
        self.expected.token = site.token("shipper");
        let node = site.serve("node --gateway");
        for _ in 0..3 {
            node.post("/v1/events", &[("authorization", &self.expected.token)], LOGINS).is(200, "");
        }
        let last = index(site, "query --last 1");
        eventually(|| {
            ["one", "two"].iter().all(|name| node.metric(&format!("witnessed_entries{{witness=\"{name}\"}}")) > last)
        });
        node.stop("TERM");
        site.write("witnessed-trust.toml", site.ok("trust"));
        let vkeys = witnesses.each_ref().map(|witness| witness.cosigner.vkey()).join(" ");
        site.ok(&format!("trust --trust witnessed-trust.toml --witness {vkeys}"));
        site.ok(&format!("prove {last} --reveal type --trust witnessed-trust.toml -o witnessed.proof"));
        self.ask(["verify witnessed.proof --trust witnessed-trust.toml", "checkpoint --trust witnessed-trust.toml"]);
    }

    fn cluster(&mut self, site: &Site) {
        self.expected.base_port = free_ports(2 * VALIDATORS);
        site.ok(&format!("cluster init --validators {VALIDATORS} --dir trial --base-port {}", self.expected.base_port));
        let mut cluster = append_to_trial(site, "agreed");
        site.ok("prove --type agreed --reveal actor --home trial/client -o agreed.proof");
        cluster.end("TERM");
        fs::remove_file(site.path("trial.log")).unwrap();

        site.ok("init --home high --level high --policy all_encrypted");
        site.ok("append --home high --type strong --actor ci --receipt high.receipt");
        self.ask(["verify agreed.proof --trust trial/client/trust.toml", "audit --home trial/node1"]);
        self.ask(["query --home high --actor ci", "audit --home high --open", "verify high.receipt --home high"]);
    }

    /// A home of its own with packs, one of them written again after an erasure, and with an expiry and a standing hold.
    fn archive(&mut self, site: &Site) {
        let run = |line: &str| site.ok(&format!("{line} --home archived"));
        run("init");
        run("import auth.log");
        run("append --type brief --actor ci --policy all_encrypted");
        run("admin set-retention --policy all_encrypted --expire 1s");
        eventually(|| site.json("expire --home archived")[0]["expired"] == 1);
        run("admin set-archive --by reader --keep 0s");
        run("archive run --all");
        run("admin erase --actor guest --reason request-2 --yes");
        run("archive run --all");
        run("admin set-retention --policy default --min 1y --allow-requests");
        run("admin hold --standing --policy default --reason case-4");
        run("append --type recent --actor root");
        run("prove --complete --yes --reveal type,actor,writer -o archived.proof");
        run("evidence --reveal time,type --yes -o archived.zip");
        run("backup archived-backup");
        for line in ["query", "query --actor root", "query --count-by actor", "query --system", "audit --open"] {
            self.ask([&format!("{line} --home archived")]);
        }
        self.ask([
            "verify archived.proof --home archived --complete --allow-erased",
            "verify archived.zip --home archived --complete --allow-erased",
        ]);
        self.ask(["audit --home archived-backup"]);
    }

    /// Ends with an act that still lacks the signature of an admin whose key has a passphrase.
    fn quorum(&mut self, site: &Site) {
        add_key(site, "second", "--role admin --scheme ed25519+ml-dsa-65+slh-dsa");
        site.ok("admin set-quorum 2");
        site.ok("admin revoke-key mirror --propose act.toml");
        site.ok("admin sign act.toml --key outside/second.key");
        site.ok("admin submit act.toml");
        fs::remove_file(site.path("act.toml")).unwrap();
        site.write("passphrase", "a passphrase that guards nothing\n");
        site.ok("key protect outside/second.key --passphrase-file passphrase");
        site.ok("key new newcomer --role writer -o outside/newcomer.key");
        site.ok("admin add-key outside/newcomer.key.pub --propose act.toml");
    }
}
