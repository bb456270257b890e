//! Starts a chain: its first keys, its first act and its first block.

use std::sync::Arc;

use moloch_core::{
    Error, Genesis, Governance, Home, Key, Level, Policy, Proposal, Result, Role, Statement, Time, Trust, files,
};
use moloch_storage::{Appender, Checkpoints, Directory, Limits, RealDisk};

use crate::{
    recovery::{Stored, Tip},
    rules::check_new,
    signer::{Keys, LastSigned, Signer},
};

/// What is fixed when a chain starts.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The chain's name, which is public.
    pub name: String,
    /// Its strength.
    pub level: Level,
    /// The [built-in](Policy::BUILT_IN) policy of a writer that names none.
    pub policy: String,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup { name: "audit".into(), level: Level::default(), policy: Policy::BUILT_IN[0].into() }
    }
}

/// Writes the home's trust file last, so that a home which has one is whole.
pub(crate) fn found(home: &Home, setup: &Setup) -> Result<()> {
    let roles = [Role::Admin, Role::Validator, Role::Writer, Role::Reader];
    let mut paths = [home.trust_path(), home.data()].into_iter().chain(roles.map(|role| home.key_path(role.name())));
    if let Some(taken) = paths.find(|path| path.exists()) {
        return Err(Error::Input(format!("{} exists, and is never overwritten: choose another home", taken.display())));
    }
    let keys: Vec<Arc<Key>> =
        roles.iter().map(|role| Key::generate(role.name(), *role, setup.level).map(Arc::new)).collect::<Result<_>>()?;
    let (admin, validator) = (&keys[0], &keys[1]);
    let mut proposal = Proposal::genesis(Genesis {
        name: setup.name.clone(),
        nonce: moloch_crypto::random(),
        level: setup.level,
        keys: keys.iter().map(|key| key.public().clone()).collect(),
        quorum: 1,
        policies: Policy::built_in(),
        default_policy: setup.policy.clone(),
    });
    proposal.sign(admin)?;
    let governance = Governance::default().apply(proposal.act.clone()).map_err(Error::Input)?;
    let trust = Arc::new(Trust::of(&governance));
    let bundle = check_new(trust.domains(), Statement::Act(proposal.act).bundle(trust.domains(), &governance, admin)?)?;

    keys.iter().try_for_each(|key| home.save_key(key))?;
    files::create_directory(&home.data())?;
    let (directory, note) =
        (Directory::new(home.data(), Arc::new(RealDisk)), || LastSigned::new(home, Arc::new(RealDisk)));
    Appender::create(&directory, &trust)?;
    let (checkpoints, signer) =
        (Arc::new(Checkpoints::new(&directory)), Some(Signer::new(Keys::new(home, vec![validator.clone()]), note())));
    let appender = Appender::open(directory, trust.clone(), Default::default(), Limits::default())?;
    let (store, mut tip) = (
        appender.store().clone(),
        Tip { home: home.clone(), appender, trust: trust.clone(), checkpoints, signer, governance: Arc::default() },
    );

    let history = Stored(&store, &trust);
    let mut builder = tip.builder(&history);
    builder.offer(&bundle)?;
    let built = builder.finish(Time::now()).expect("a genesis that applies makes a block");
    let lock = tip.appender.lock()?;
    tip.appender.append(&lock, &built.block, &built.bundles)?;
    tip.governance = built.governance;
    let published = tip.sign(&lock)?;
    tip.checkpoints.reset(&published.note)?;
    note().reset(&tip.head()?.1)?;
    files::create(&home.trust_path(), trust.to_text().as_bytes(), files::PUBLIC)
}
