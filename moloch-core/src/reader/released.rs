//! The end of a release: the requester tells good shares from wrong ones, and joins the good ones.

use moloch_crypto::{Hash, Wiped, shamir};

use super::{Reader, Record, Release, custody::Shares, page::Authentic};
use crate::{
    Error, EventIndex, Result,
    codec::Wire,
    holocrypt::{EventKeys, shares},
};

/// What the approvals so far open.
#[derive(Debug, Default)]
pub struct Released {
    /// The requested events that have not been erased, opened as far as the shares allow.
    pub records: Vec<Record>,
    /// Each custodian who gave a wrong share, and the event that it was for. An unreadable approval names no event.
    pub wrong: Vec<(String, Option<EventIndex>)>,
    /// Each event that has too few good shares, and how many more it needs.
    pub waiting: Vec<(EventIndex, usize)>,
}

impl Reader {
    /// Opens what the approvals of a request allow. It takes the requester's key.
    pub fn finish(&self, release: &Release) -> Result<Released> {
        let (view, domains, mut released) = (self.client.sync()?, self.client.domains(), Released::default());
        let keys = self.keyring.listed(&view.governance);
        let key = keys.iter().find(|(number, _)| *number == release.key).and_then(|(_, key)| key.decapsulation());
        let key = key.ok_or_else(|| {
            Error::Denied(format!("only the key with which {} made this request can finish it", release.requester))
        })?;
        let mut offered: Vec<(&String, Shares)> = Vec::new();
        for (custodian, number, approval) in &release.approvals {
            match key
                .unwrap(&release.context(&view, *number), &approval.wrap)
                .ok()
                .and_then(|plain| Vec::<Shares>::decode(&plain).ok())
            {
                Some(all) => offered.extend(all.into_iter().map(|shares| (custodian, shares))),
                None => released.wrong.push((custodian.clone(), None)),
            }
        }
        self.each_requested(&view, release, |excerpt, session| {
            let (origin, mut keys) = (&excerpt.source.header.origin, excerpt.keys(session));
            let policy = view.governance.policy_version(origin.policy).expect("the page was checked");
            let mut lacking = vec![0; excerpt.rows.len()];
            for (compartment, keys) in keys.iter_mut().enumerate() {
                let Some(threshold) = policy.threshold(compartment) else { continue };
                let good = self.good_shares(excerpt, compartment, &offered, &mut released.wrong);
                good.iter()
                    .zip(&mut lacking)
                    .for_each(|(good, lacking)| *lacking = threshold.saturating_sub(good.len()).max(*lacking));
                *keys = Some(EventKeys { keys: join(&good, threshold), session: None });
            }
            for (mut record, lacking) in excerpt.open(domains, &keys, false, false).into_iter().zip(lacking) {
                record.malformed &= lacking == 0;
                released.waiting.extend((lacking > 0).then_some((record.index, lacking)));
                released.records.push(record);
            }
            Ok(())
        })?;
        Ok(released)
    }

    /// For each row, the offered shares that are the ones dealt, one for each holder.
    fn good_shares<'a>(
        &self,
        excerpt: &Authentic<'_>,
        compartment: usize,
        offered: &'a [(&String, Shares)],
        wrong: &mut Vec<(String, Option<EventIndex>)>,
    ) -> Vec<Vec<(u8, &'a Hash)>> {
        let (rows, holders) = (&excerpt.rows, excerpt.source.header.origin.layout.custodians[compartment]);
        let mut good = vec![Vec::new(); rows.len()];
        for (custodian, Shares { holder, events, .. }) in
            offered.iter().filter(|(_, shares)| usize::from(shares.compartment) == compartment)
        {
            let find = |(row, index)| {
                events.binary_search_by_key(&index, |(index, _)| *index).ok().map(|at| (row, &events[at]))
            };
            let found: Vec<(usize, &(EventIndex, Hash))> = excerpt.indexes().enumerate().filter_map(find).collect();
            let given = Wiped(found.iter().map(|(_, (_, share))| *share).collect());
            let nonces: Vec<_> = found.iter().map(|(row, _)| rows.nonces()[*row]).collect();
            let stored = found.iter().map(|(row, _)| rows.share(*row, compartment, (*holder).min(holders - 1)));
            for ((row, (index, share)), dealt) in
                found.iter().zip(shares::are_dealt(self.client.domains(), *holder, &given, &nonces, stored))
            {
                if !dealt || *holder >= holders {
                    wrong.push(((*custodian).clone(), Some(*index)));
                } else if good[*row].iter().all(|(other, _)| other != holder) {
                    good[*row].push((*holder, share));
                }
            }
        }
        good
    }
}

/// Each row's key from its shares. A row with too few gets zeros, which open nothing.
fn join(good: &[Vec<(u8, &Hash)>], threshold: usize) -> Wiped<Hash> {
    let mut keys = Wiped(Vec::with_capacity(good.len()));
    let same_holders = |one: &Vec<(u8, &Hash)>, next: &Vec<(u8, &Hash)>| {
        one.iter().map(|share| share.0).eq(next.iter().map(|share| share.0))
    };
    for run in good.chunk_by(same_holders) {
        let columns: Vec<Wiped<Hash>> =
            (0..threshold.min(run[0].len())).map(|at| Wiped(run.iter().map(|row| *row[at].1).collect())).collect();
        let shares: Vec<(u8, &[u8])> =
            run[0].iter().zip(&columns).map(|((holder, _), column)| (*holder, column.as_flattened())).collect();
        match shamir::combine(&shares).filter(|_| shares.len() == threshold) {
            Some(joined) => keys.0.extend_from_slice(joined.as_chunks().0),
            None => keys.0.extend(run.iter().map(|_| [0; 32])),
        }
    }
    keys
}
