//! Named keys, each with one role, and the files that hold them.

use std::{fmt, str::FromStr};

use base64::prelude::*;
use moloch_crypto::{
    Algorithm, DecapsulationKey, Domain, EncapsulationKey, Scheme, Secret, SigningKey, Suite, VerifyingKey,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    Error, Fingerprint, Result,
    codec::{Malformed, Wire},
    limits::MAX_NAME_BYTES,
    text_file, wire,
};

/// What a key may do. Any listed key may fetch from a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Seals and appends events.
    Writer,
    /// Opens and searches the compartments addressed to it.
    Reader,
    /// Releases single events, together with others.
    Custodian,
    /// Signs admin acts.
    Admin,
    /// Orders events and signs checkpoints.
    Validator,
    /// Fetches from a node, and opens nothing.
    Auditor,
    /// Follows the chain as a peer, and never votes.
    Replica,
}
wire!(enum Role { 0 => Writer, 1 => Reader, 2 => Custodian, 3 => Admin, 4 => Validator, 5 => Auditor, 6 => Replica });

impl Role {
    /// Every role.
    pub const ALL: [Role; 7] =
        [Role::Writer, Role::Reader, Role::Custodian, Role::Admin, Role::Validator, Role::Auditor, Role::Replica];

    /// The role's name, in lower case.
    pub fn name(self) -> &'static str {
        ["writer", "reader", "custodian", "admin", "validator", "auditor", "replica"][self as usize]
    }

    /// Whether secrets are wrapped to keys of this role.
    pub fn receives(self) -> bool {
        matches!(self, Role::Reader | Role::Custodian)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(name: &str) -> Result<Role, String> {
        let unknown = || format!("{name:?} is not one of {}", Role::ALL.map(Role::name).join(", "));
        Role::ALL.into_iter().find(|role| role.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }
}

/// A chain's strength, fixed by its genesis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// X-Wing, and ML-DSA-44 on checkpoints.
    #[default]
    Standard,
    /// MLKEM1024-P384, and ML-DSA-87 as well.
    High,
}
wire!(enum Level { 0 => Standard, 1 => High });

impl Level {
    /// The KEM of its readers and custodians.
    pub fn suite(self) -> Suite {
        match self {
            Level::Standard => Suite::XWing,
            Level::High => Suite::MlKem1024P384,
        }
    }

    /// The algorithms that each validator cosigns a checkpoint with.
    pub fn cosignatures(self) -> &'static [Algorithm] {
        match self {
            Level::Standard => &[Algorithm::MlDsa44],
            Level::High => &[Algorithm::MlDsa44, Algorithm::MlDsa87],
        }
    }

    /// The scheme that a new key gets unless another is chosen. A writer's signature must hold only until its event
    /// is under a checkpoint, so it is Ed25519 alone.
    pub fn default_scheme(self, role: Role) -> Scheme {
        match (role, self) {
            (Role::Validator, _) => self.cosignatures().iter().fold(Scheme::ED25519, |all, one| all.and(*one)),
            (Role::Admin | Role::Custodian, Level::Standard) => Scheme::ED25519.and(Algorithm::MlDsa65),
            (Role::Admin | Role::Custodian, Level::High) => Scheme::ED25519.and(Algorithm::MlDsa87),
            _ => Scheme::ED25519,
        }
    }

    /// Says why a key of this role may not have this scheme, if so.
    pub(crate) fn allows(self, role: Role, scheme: Scheme) -> Result<(), String> {
        let lattices =
            [Algorithm::MlDsa44, Algorithm::MlDsa65, Algorithm::MlDsa87].into_iter().filter(|set| scheme.has(*set));
        let (allowed, rule) = match (role, self) {
            (Role::Validator, _) => {
                (scheme == self.default_scheme(role), "a validator's scheme is set by the chain's level")
            }
            (Role::Admin, Level::High) if !scheme.has(Algorithm::MlDsa87) => {
                (false, "at the high level an admin needs ml-dsa-87")
            }
            (Role::Admin, _) => (lattices.count() == 1, "an admin needs one of ml-dsa-44, ml-dsa-65 and ml-dsa-87"),
            _ if scheme.has(Algorithm::SlhDsa) => (false, "slh-dsa is for admins"),
            _ => (lattices.count() <= 1, "a key has at most one ML-DSA part"),
        };
        if allowed { Ok(()) } else { Err(format!("the scheme {scheme} does not fit: {rule}")) }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["standard", "high"][*self as usize])
    }
}

impl FromStr for Level {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Level, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "standard" | "default" => Ok(Level::Standard),
            "high" => Ok(Level::High),
            _ => Err("a level is standard or high"),
        }
    }
}

/// Says why text may not name a chain, key, policy or hold, if so. Names go into notes and onto terminals.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@".contains(letter);
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(plain) {
        true => Ok(()),
        false => Err(format!("{name:?} is not a name: use 1 to {MAX_NAME_BYTES} letters, digits and . _ - @")),
    }
}

/// What the chain lists of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    /// Its holder, whose name outlasts a rotation.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// Checks its signatures.
    pub verifying: VerifyingKey,
    /// Wraps secrets to it, if it is a reader's or a custodian's.
    pub encapsulation: Option<EncapsulationKey>,
}

impl Wire for PublicKey {
    fn put(&self, out: &mut Vec<u8>) {
        self.name.put(out);
        self.role.put(out);
        (self.verifying.scheme().code(), self.verifying.as_bytes().to_vec()).put(out);
        self.encapsulation.as_ref().map(|key| (key.suite() as u8, key.as_bytes().to_vec())).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<PublicKey, Malformed> {
        const INVALID: Malformed = Malformed("a public key is not valid");
        let (name, role) = Wire::take(input)?;
        let (scheme, bytes): (u8, Vec<u8>) = Wire::take(input)?;
        let verifying = VerifyingKey::from_bytes(Scheme::from_code(scheme).ok_or(INVALID)?, &bytes).or(Err(INVALID))?;
        let recipient =
            |(suite, bytes): (u8, Vec<u8>)| EncapsulationKey::from_bytes(Suite::from_code(suite)?, &bytes).ok();
        let encapsulation = <Option<_> as Wire>::take(input)?.map(|key| recipient(key).ok_or(INVALID)).transpose()?;
        Ok(PublicKey { name, role, verifying, encapsulation })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PublicKeyFile {
    name: String,
    role: Role,
    public_key: String,
}

impl PublicKey {
    /// A short hash by which people and nodes tell keys apart.
    pub fn fingerprint(&self) -> Fingerprint {
        let hash = Domain::derive("moloch v1 fingerprint", &[&self.encode()]);
        Fingerprint(*hash.key().first_chunk().expect("a hash is longer than a fingerprint"))
    }

    /// The text of its `.pub` file.
    pub fn to_text(&self) -> String {
        let file = PublicKeyFile {
            name: self.name.clone(),
            role: self.role,
            public_key: BASE64_STANDARD.encode(self.encode()),
        };
        text_file::write("public key", &file)
    }

    /// Reads the text of a `.pub` file.
    pub fn from_text(text: &str) -> Result<PublicKey> {
        let file: PublicKeyFile = text_file::parse("public key", text)?;
        let key = BASE64_STANDARD.decode(&file.public_key).ok().and_then(|bytes| PublicKey::decode(&bytes).ok());
        key.filter(|key| key.name == file.name && key.role == file.role)
            .ok_or_else(|| Error::Input("public_key is damaged, or is not the key of this name and role".into()))
    }
}

/// A private key.
#[derive(Debug)]
pub struct Key {
    public: PublicKey,
    level: Level,
    seed: Secret,
    /// Names a writer's streams. It survives rotation, so that a file is still known afterwards.
    streams: Secret,
    signing: SigningKey,
    decapsulation: Option<DecapsulationKey>,
}

/// A key file whose secret has yet to be taken, so that its role can be read without a passphrase.
#[derive(Serialize, Deserialize, zeroize::ZeroizeOnDrop)]
#[serde(deny_unknown_fields)]
pub struct KeyFile {
    name: String,
    #[zeroize(skip)]
    role: Role,
    #[zeroize(skip)]
    level: Level,
    scheme: String,
    fingerprint: String,
    /// Base64, or an armoured age file.
    secret: String,
}

impl Key {
    /// A new key with its role's usual scheme.
    pub fn generate(name: &str, role: Role, level: Level) -> Result<Key> {
        Key::generate_with(name, role, level, level.default_scheme(role))
    }

    /// A new key with the given scheme.
    pub fn generate_with(name: &str, role: Role, level: Level, scheme: Scheme) -> Result<Key> {
        Key::from_secrets(name, role, level, scheme, Secret::random(), Secret::random())
    }

    /// A new key for the same holder, which continues this one's streams.
    pub fn successor(&self, scheme: Scheme) -> Result<Key> {
        Key::from_secrets(
            &self.public.name,
            self.public.role,
            self.level,
            scheme,
            Secret::random(),
            self.streams.clone(),
        )
    }

    fn from_secrets(
        name: &str,
        role: Role,
        level: Level,
        scheme: Scheme,
        seed: Secret,
        streams: Secret,
    ) -> Result<Key> {
        check_name(name).and_then(|()| level.allows(role, scheme)).map_err(Error::Input)?;
        let signing = SigningKey::new(scheme, seed.derive("moloch v1 signing key", &[]));
        let decapsulation =
            role.receives().then(|| DecapsulationKey::new(level.suite(), seed.derive("moloch v1 kem key", &[])));
        let encapsulation = decapsulation.as_ref().map(DecapsulationKey::encapsulation_key);
        let public = PublicKey { name: name.to_owned(), role, verifying: signing.verifying_key(), encapsulation };
        Ok(Key { public, level, seed, streams, signing, decapsulation })
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// The signing half.
    pub fn signing(&self) -> &SigningKey {
        &self.signing
    }

    pub(crate) fn decapsulation(&self) -> Option<&DecapsulationKey> {
        self.decapsulation.as_ref()
    }

    /// A secret for one purpose, which only this key's holder has.
    pub(crate) fn derive(&self, label: &str, context: &[u8]) -> Secret {
        self.seed.derive(label, context)
    }

    pub(crate) fn stream_secret(&self) -> &Secret {
        &self.streams
    }

    /// The text of its file, with the secret in the clear.
    pub fn to_text(&self) -> Zeroizing<String> {
        self.text_with(BASE64_STANDARD.encode(&*self.secret_bytes()))
    }

    /// The text of its file, with the secret encrypted by age under a passphrase.
    #[cfg(feature = "passphrase")]
    pub fn to_protected_text(&self, passphrase: &str) -> Zeroizing<String> {
        let recipient = age::scrypt::Recipient::new(passphrase.into());
        self.text_with(
            age::encrypt_and_armor(&recipient, &self.secret_bytes()).expect("encrypting in memory cannot fail"),
        )
    }

    /// The fingerprint checks the seed, and a checksum the other secret.
    fn secret_bytes(&self) -> Zeroizing<Vec<u8>> {
        let (seed, streams) = (self.seed.expose(), self.streams.expose());
        Zeroizing::new([&seed[..], streams, &crc32fast::hash(streams).to_be_bytes()].concat())
    }

    fn text_with(&self, secret: String) -> Zeroizing<String> {
        let PublicKey { name, role, verifying, .. } = &self.public;
        let (scheme, fingerprint) = (verifying.scheme().to_string(), self.public.fingerprint().to_string());
        let file = KeyFile { name: name.clone(), role: *role, level: self.level, scheme, fingerprint, secret };
        Zeroizing::new(text_file::write("private key", &file))
    }
}

impl KeyFile {
    /// Reads the text of a key file.
    pub fn from_text(text: &str) -> Result<KeyFile> {
        text_file::parse("private key", text)
    }

    /// The name of the key inside.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The role of the key inside.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether it takes a passphrase.
    pub fn is_protected(&self) -> bool {
        self.secret.starts_with("-----BEGIN AGE")
    }

    /// The key of a file that takes no passphrase.
    pub fn open(&self) -> Result<Key> {
        if self.is_protected() {
            return Err(Error::Denied(format!("the key {} is protected by a passphrase", self.name)));
        }
        self.key(&Zeroizing::new(BASE64_STANDARD.decode(&self.secret).map_err(|_| self.damaged())?))
    }

    /// The key of a protected file.
    #[cfg(feature = "passphrase")]
    pub fn unlock(&self, passphrase: &str) -> Result<Key> {
        let secrets = age::decrypt(&age::scrypt::Identity::new(passphrase.into()), self.secret.as_bytes());
        self.key(&Zeroizing::new(
            secrets.map_err(|_| Error::Input(format!("wrong passphrase for the key {}", self.name)))?,
        ))
    }

    fn key(&self, secrets: &[u8]) -> Result<Key> {
        let ((seed, streams), checksum) = <(([u8; 32], [u8; 32]), u32)>::decode(secrets).map_err(|_| self.damaged())?;
        let scheme = self.scheme.parse().map_err(Error::Input)?;
        let key = Key::from_secrets(&self.name, self.role, self.level, scheme, seed.into(), streams.into())?;
        let is_whole =
            key.public.fingerprint().to_string() == self.fingerprint && checksum == crc32fast::hash(&streams);
        if is_whole { Ok(key) } else { Err(self.damaged()) }
    }

    fn damaged(&self) -> Error {
        Error::Input("the key file is damaged: its secret does not match its fingerprint or checksum".into())
    }
}
