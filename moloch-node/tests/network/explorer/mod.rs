//! `moloch ui`, as the real binary: its guard and its views over HTTP, and the whole of it in Chromium.

mod browser;
mod custody;
mod guard;
mod paging;
mod views;

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::Value;

use crate::harness::{Answer, Process, Site, agent, answer};

pub struct Ui {
    process: Process,
    /// The first line of its output.
    url: String,
    origin: String,
    token: String,
}

/// The HTML of all the patches of one answer.
pub struct Shown(String);

impl Ui {
    fn start(site: &Site, options: &str) -> Ui {
        let mut command = site.command(&format!("ui {options}"));
        let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let url = BufReader::new(process.0.stdout.take().unwrap()).lines().next().expect("it prints a URL").unwrap();
        let (origin, rest) = url.split_once("/?token=").unwrap();
        Ui { process, origin: origin.into(), token: rest[..64].into(), url }
    }

    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        let request = agent().get(format!("{}{path}", self.origin));
        answer(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).call())
    }

    fn post(&self, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let request = agent().post(format!("{}{path}", self.origin));
        answer(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send(body))
    }

    fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    /// The HTML of each patch, as it comes.
    fn patches(&self, path: &str, body: &[u8]) -> impl Iterator<Item = (String, String)> + use<> {
        let request = agent().post(format!("{}{path}", self.origin)).header("authorization", self.bearer());
        BufReader::new(request.send(body).unwrap().into_body().into_reader()).lines().map(|line| {
            let patch: Value = serde_json::from_str(&line.unwrap()).unwrap();
            (patch["id"].as_str().unwrap().into(), patch["html"].as_str().unwrap().into())
        })
    }

    /// All that a request shows, less what it goes on to replace.
    fn ask(&self, path: &str, body: impl AsRef<[u8]>) -> Shown {
        let mut parts: Vec<(String, String)> = Vec::new();
        for (id, html) in self.patches(path, body.as_ref()) {
            parts.retain(|(earlier, _)| *earlier != id || ["open-requests", "verdict"].contains(&&*id));
            parts.push((id, html));
        }
        Shown(parts.into_iter().map(|(_, html)| html).collect())
    }

    /// The file that some HTML offers, unless it breaks off.
    fn download(&self, html: &str) -> Option<Vec<u8>> {
        let ticket = &html.split_once("/downloads/").expect(html).1[..64];
        let request = agent().get(format!("{}/downloads/{ticket}", self.origin)).header("authorization", self.bearer());
        request.call().ok().filter(|response| response.status() == 200)?.body_mut().read_to_vec().ok()
    }

    fn export(&self, values: &str) -> (Option<Vec<u8>>, Shown) {
        let mut patches = self.patches("/parts/export", values.as_bytes());
        (self.download(&patches.next().unwrap().1), Shown(patches.map(|(_, html)| html).collect()))
    }
}

impl Shown {
    #[track_caller]
    fn has(&self, words: &str) -> &Shown {
        assert!(self.0.contains(words), "no {words:?} in {}", self.0);
        self
    }

    #[track_caller]
    fn lacks(&self, words: &str) -> &Shown {
        assert!(!self.0.contains(words), "{words:?} is in {}", self.0);
        self
    }

    /// The indexes of its rows.
    fn rows(&self) -> Vec<u64> {
        let links = self.0.split("class=\"row\" href=\"#/event?index=").skip(1);
        links.map(|rest| rest.split_once('"').unwrap().0.parse().unwrap()).collect()
    }
}
