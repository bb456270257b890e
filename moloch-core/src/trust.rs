//! The trust file: all that an auditor needs to check a chain's checkpoints and proofs.

use moloch_crypto::Algorithm;
use serde::{Deserialize, Serialize};

use crate::{
    ChainId, Domains, Error, Governance, Level, LogSize, PublicKey, Result, VerifierKey, keys::check_name, text_file,
};

/// A chain's id, and who may sign for which sizes of its log. It holds nothing secret.
#[derive(Debug)]
pub struct Trust {
    file: TrustFile,
    domains: Domains,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TrustFile {
    origin: String,
    level: Level,
    #[serde(rename = "epoch")]
    epochs: Vec<Epoch>,
}

/// A set of validators, which signs from one size of the log until the next epoch's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Epoch {
    /// The smallest size that it may sign.
    pub first_size: u64,
    /// Its validators.
    #[serde(rename = "validator")]
    pub validators: Vec<Validator>,
}

/// A validator's keys, in the standard form.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Validator {
    /// Its name on the chain.
    pub name: String,
    /// The Ed25519 key under the origin's name, for stock transparency-log tools.
    pub verifier_key: VerifierKey,
    /// The ML-DSA keys whose cosignatures make a checkpoint final.
    pub cosigner_keys: Vec<VerifierKey>,
}

impl Validator {
    pub(crate) fn new(origin: &str, level: Level, key: &PublicKey) -> Validator {
        let verifier = |name: &str, algorithm| {
            VerifierKey::new(
                name,
                algorithm,
                key.verifying.part(algorithm).expect("a validator has its level's algorithms"),
            )
        };
        let cosigner = format!("{origin}/{}", key.name);
        let cosigner_keys = level.cosignatures().iter().map(|algorithm| verifier(&cosigner, *algorithm)).collect();
        Validator { name: key.name.clone(), verifier_key: verifier(origin, Algorithm::Ed25519), cosigner_keys }
    }
}

impl Trust {
    /// What a chain's admin acts say that its trust file is.
    pub fn of(governance: &Governance) -> Trust {
        let (origin, level) = (format!("moloch/{}/{}", governance.name(), governance.chain()), governance.level());
        let keys = governance.validators().into_iter().filter_map(|number| governance.key(number));
        let validators = keys.map(|listed| Validator::new(&origin, level, &listed.key)).collect();
        let file = TrustFile { origin, level, epochs: vec![Epoch { first_size: 1, validators }] };
        Trust { file, domains: Domains::new(governance.chain()) }
    }

    /// Reads the text of a trust file.
    pub fn from_text(text: &str) -> Result<Trust> {
        let file: TrustFile = text_file::parse("trust", text)?;
        let invalid = |why: &str| Error::Input(format!("the trust file is damaged: {why}"));
        let named = file.origin.strip_prefix("moloch/").and_then(|rest| rest.split_once('/'));
        let chain = named.filter(|(name, _)| check_name(name).is_ok()).and_then(|(_, chain)| chain.parse().ok());
        let chain = chain.ok_or_else(|| invalid("its origin is not moloch/NAME/CHAIN-ID"))?;
        if file.epochs.is_empty() || !file.epochs.is_sorted_by(|one, next| one.first_size < next.first_size) {
            return Err(invalid("it needs epochs, in order"));
        }
        for validator in file.epochs.iter().flat_map(|epoch| &epoch.validators) {
            let algorithms = validator.cosigner_keys.iter().map(|key| &key.algorithm);
            if check_name(&validator.name).is_err()
                || validator.verifier_key.algorithm != Algorithm::Ed25519
                || !algorithms.eq(file.level.cosignatures())
            {
                return Err(invalid("a validator lacks the keys that its level takes"));
            }
        }
        Ok(Trust { file, domains: Domains::new(chain) })
    }

    /// The text of its file.
    pub fn to_text(&self) -> String {
        text_file::write("trust", &self.file)
    }

    /// The chain's id.
    pub fn chain(&self) -> ChainId {
        self.domains.chain
    }

    /// The first line of the chain's checkpoints: `moloch/NAME/CHAIN-ID`.
    pub fn origin(&self) -> &str {
        &self.file.origin
    }

    /// The chain's strength.
    pub fn level(&self) -> Level {
        self.file.level
    }

    /// The chain's hash functions.
    pub fn domains(&self) -> &Domains {
        &self.domains
    }

    /// Whether this is the key of a validator of any epoch.
    pub fn lists(&self, key: &PublicKey) -> bool {
        let fits = key.verifying.scheme() == self.level().default_scheme(crate::Role::Validator);
        fits && self
            .file
            .epochs
            .iter()
            .any(|epoch| epoch.validators.contains(&Validator::new(self.origin(), self.level(), key)))
    }

    /// The epoch that may sign a log of this size.
    pub fn epoch(&self, size: LogSize) -> Option<&Epoch> {
        self.file.epochs.iter().rfind(|epoch| epoch.first_size <= size.0)
    }
}

impl PartialEq for Trust {
    fn eq(&self, other: &Trust) -> bool {
        self.file == other.file
    }
}
