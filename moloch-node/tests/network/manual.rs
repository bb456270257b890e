//! The `sh` blocks of each page of the manual run, in order, in an empty directory.

use std::{env, path::Path, process::Command};

use crate::harness::{Site, read, succeed};

fn script(page: &str) -> String {
    let text = read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page));
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    // `set -e` passes over a command that starts with `!`.
    let line = |line: &str| {
        line.strip_prefix("! ").map_or(format!("{line}\n"), |failing| format!("if {failing}; then exit 1; fi\n"))
    };
    blocks.flat_map(str::lines).map(line).collect()
}

#[test]
#[ignore = "needs bash and jq"]
fn the_commands_in_the_manual_work() {
    let program = Path::new(env!("CARGO_BIN_EXE_moloch"));
    let path = format!("{}:{}", program.parent().unwrap().display(), env::var("PATH").unwrap());
    for page in ["getting-started.md", "keys.md", "custody.md", "erasure.md", "proofs.md", "operations.md"] {
        let (site, mut shell) = (Site::empty(), Command::new("bash"));
        shell.args(["-euxo", "pipefail", "-c", &script(page)]).current_dir(site.path(""));
        assert!(!succeed(shell.env("PATH", &path).env("MOLOCH_HOME", site.path("home"))).is_empty(), "{page}");
    }
}
