//! What a node needs beside its chain and its keys, in a backup. None of it is secret: a token's file holds only a hash.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use moloch_core::{Error, Home, Result, files};

pub const TOKENS: &str = "tokens";
const NAMES: [&str; 3] = ["moloch.toml", "ca.pem", TOKENS];

/// They are apart from its top, or a backup would pass for a node of a cluster.
fn place(backup: &Home) -> PathBuf {
    backup.path().join("settings")
}

pub fn back_up(home: &Home, backup: &Home) -> Result<()> {
    files::create_directory(&place(backup))?;
    NAMES.iter().try_for_each(|name| mirror(&home.path().join(name), &place(backup).join(name)))
}

/// Gives the home those that it lacks, and names them. What it has is newer.
pub fn restore(backup: &Home, home: &Home) -> Result<Vec<&'static str>> {
    let mut restored = Vec::new();
    for name in NAMES {
        let (from, to) = (place(backup).join(name), home.path().join(name));
        if from.exists() && !to.exists() {
            mirror(&from, &to)?;
            restored.push(name);
        }
    }
    Ok(restored)
}

/// Makes a file or a directory the same as another, which may not exist.
fn mirror(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() || to.is_dir() {
        files::create_directory(to)?;
        names_in(from)?.union(&names_in(to)?).try_for_each(|name| mirror(&from.join(name), &to.join(name)))?;
        return files::sync_directory(to);
    }
    match fs::read(from) {
        Ok(bytes) if fs::read(to).is_ok_and(|kept| kept == bytes) => Ok(()),
        Ok(bytes) => files::replace(to, &bytes, files::PUBLIC),
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io(from)(cause)),
        Err(_) if to.exists() => fs::remove_file(to).map_err(Error::io(to)),
        Err(_) => Ok(()),
    }
}

fn names_in(directory: &Path) -> Result<BTreeSet<OsString>> {
    match fs::read_dir(directory) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => {
            entries.and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect()).map_err(Error::io(directory))
        }
    }
}
