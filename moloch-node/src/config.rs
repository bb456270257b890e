//! `moloch.toml`: how a home's node and gateway run. Every setting has a safe default, so the file may be missing.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZero,
    path::PathBuf,
    time::Duration,
};

use jiff::{fmt::temporal::DateTimeParser, tz::TimeZone};
use moloch_chain::open_home::KeyCommands;
use moloch_consensus::ClusterConfig;
use moloch_core::{Error, Home, Result, archive::ArchiveSettings, files};
use moloch_protocol::{signed_note::VerifierKey, text_file};
use serde::Deserialize;

/// The whole file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// For `moloch node`.
    pub(crate) node: NodeConfig,
    /// For a node that has peers.
    pub cluster: Option<ClusterConfig>,
    /// For a node whose checkpoints are cosigned from outside.
    #[serde(rename = "witness")]
    pub(crate) witnesses: Vec<WitnessConfig>,
    /// For a chain that has an archive.
    pub(crate) archive: ArchiveSettings,
    /// For a home whose keys are not on its disk.
    pub(crate) keys: KeyCommands,
    /// For a gateway, alone or in the node.
    pub(crate) gateway: GatewayConfig,
    /// For `moloch serve`.
    pub(crate) serve: ServeConfig,
    /// For every server.
    pub(crate) tls: TlsConfig,
    /// For every server.
    pub(crate) limits: Limits,
    /// For every server.
    pub(crate) public: Public,
}

/// The table `[node]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeConfig {
    /// Where it listens.
    pub listen: SocketAddr,
    /// How long it waits before it offers its witnesses another checkpoint.
    pub witness_seconds: NonZero<u16>,
    /// How long it waits between two passes over the stored chain, in search of damage.
    pub recheck_seconds: NonZero<u32>,
}

/// A table `[[witness]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WitnessConfig {
    /// Its URL, without `/add-checkpoint`.
    pub url: String,
    /// The key that it cosigns with.
    pub key: VerifierKey,
    /// The authority that certifies it, in PEM, in place of the system's.
    pub ca: Option<PathBuf>,
}

/// The table `[gateway]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GatewayConfig {
    /// Where it listens when it runs alone.
    pub listen: SocketAddr,
    /// Where it takes syslog over TCP, which must be on loopback.
    pub syslog: Option<SocketAddr>,
    /// Where it takes syslog over TLS, from senders with a token's certificate.
    pub syslog_tls: Option<SocketAddr>,
    /// The policy that it seals under, in place of the chain's default.
    pub policy: Option<String>,
    /// The zone of times that name none, in place of UTC.
    pub zone: Option<String>,
    /// The directory of its tokens, in place of `tokens` in the home. Gateways may share one, and only read it.
    pub tokens: Option<PathBuf>,
}

/// The table `[serve]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServeConfig {
    /// Where it listens.
    pub listen: SocketAddr,
    /// How long one count may take.
    pub count_seconds: NonZero<u16>,
    /// The most memory for the indexes of private searches.
    pub similar_mib: NonZero<u32>,
}

/// The table `[tls]`: either names, or a certificate and its key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TlsConfig {
    /// The host names and addresses that the home's own authority certifies.
    pub names: Vec<String>,
    /// A certificate chain in PEM.
    pub cert: Option<PathBuf>,
    /// Its private key in PEM.
    pub key: Option<PathBuf>,
}

/// The table `[limits]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// The most HTTP connections at once.
    pub connections: NonZero<u16>,
    /// The most memory for requests and answers under way.
    pub memory_mib: NonZero<u16>,
    /// How long a connection may be silent when it is its turn to send.
    pub silence_seconds: NonZero<u16>,
}

/// The table `[public]`: what anyone may fetch from beyond loopback.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Public {
    /// Checkpoints, tiles and the status, which show how many events there are and nothing of them.
    pub log: bool,
    /// The metrics.
    pub metrics: bool,
}

impl Default for NodeConfig {
    fn default() -> NodeConfig {
        NodeConfig {
            listen: (Ipv4Addr::LOCALHOST, 7480).into(),
            witness_seconds: NonZero::new(5).expect("it is not zero"),
            recheck_seconds: NonZero::new(3600).expect("it is not zero"),
        }
    }
}

impl Default for ServeConfig {
    fn default() -> ServeConfig {
        ServeConfig {
            listen: (Ipv4Addr::LOCALHOST, 7483).into(),
            count_seconds: const { NonZero::new(30).unwrap() },
            similar_mib: const { NonZero::new(2048).unwrap() },
        }
    }
}

impl Default for GatewayConfig {
    fn default() -> GatewayConfig {
        let listen = (Ipv4Addr::LOCALHOST, 7481).into();
        GatewayConfig { listen, syslog: None, syslog_tls: None, policy: None, zone: None, tokens: None }
    }
}

impl Default for Limits {
    fn default() -> Limits {
        let [connections, memory_mib, silence_seconds] =
            [2048, 512, 10].map(|limit| NonZero::new(limit).expect("none is zero"));
        Limits { connections, memory_mib, silence_seconds }
    }
}

impl Limits {
    pub(crate) fn silence(&self) -> Duration {
        Duration::from_secs(self.silence_seconds.get().into())
    }
}

impl Config {
    pub(crate) fn path(home: &Home) -> PathBuf {
        home.settings_path()
    }

    /// Reads a home's file, in which paths start from the home.
    pub fn of(home: &Home) -> Result<Config> {
        let path = Config::path(home);
        let parse = |text: &str| text_file::parse_handwritten("settings", text);
        let mut config: Config = if path.exists() { files::parse(&path, parse)? } else { Config::default() };
        let authorities = config.witnesses.iter_mut().flat_map(|witness| &mut witness.ca);
        for file in authorities.chain(&mut config.tls.cert).chain(&mut config.tls.key) {
            *file = home.path().join(&file);
        }
        if let Some(cluster) = &config.cluster {
            cluster.check()?;
        }
        Ok(config)
    }
}

/// Sets one of the settings in a table of a home's file, or removes it. The rest of the file stays as it is.
pub(crate) fn set_setting(home: &Home, (table, name): (&str, &str), value: Option<toml_edit::Value>) -> Result<()> {
    let mut settings = editable(home)?;
    let not_table = || Error::input(format!("{}: `{table}` must be a table", Config::path(home).display()));
    let table = settings.entry(table).or_insert_with(toml_edit::table).as_table_like_mut().ok_or_else(not_table)?;
    match value {
        Some(value) => table.insert(name, value.into()),
        None => table.remove(name),
    };
    save(home, &settings)
}

/// Removes a table from a home's file, and says whether it was there.
pub(crate) fn remove_table(home: &Home, table: &str) -> Result<bool> {
    let mut settings = editable(home)?;
    if settings.remove(table).is_none() {
        return Ok(false);
    }
    save(home, &settings).map(|()| true)
}

fn editable(home: &Home) -> Result<toml_edit::DocumentMut> {
    let path = Config::path(home);
    let parse = |text: &str| text.parse::<toml_edit::DocumentMut>().map_err(|why| Error::input(why.message()));
    if path.exists() { files::parse(&path, parse) } else { Ok(Default::default()) }
}

fn save(home: &Home, settings: &toml_edit::DocumentMut) -> Result<()> {
    files::create_directory(home.path())?;
    files::replace(&Config::path(home), settings.to_string().as_bytes(), files::PUBLIC)
}

/// Reads the name of a time zone, or an offset. POSIX's form is refused, since its `UTC+2` means two hours behind.
pub(crate) fn zone(text: &str) -> Result<TimeZone> {
    let zone =
        if text.starts_with(['+', '-']) { DateTimeParser::new().parse_time_zone(text) } else { TimeZone::get(text) };
    zone.map_err(|_| Error::input(format!("{text:?} is not a time zone, such as Europe/Berlin or +02:00")))
}
