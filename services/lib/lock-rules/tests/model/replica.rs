//! lock-service: it reads, asks the real rules, and writes by compare-and-swap.

use jiff::Timestamp;
use slipway_lock_rules::{Decision, Recorded, Write};

use crate::{Broken, system::*};

impl Broken {
    fn naming(self) -> Naming {
        Naming { by_name_alone: self == Self::IdentityByNameAlone }
    }

    fn decide(self, mut view: Stored, mut ask: Ask, machines: [Option<Seen>; 4]) -> Decision {
        let issued = view.is(Recorded::Issued);
        match (self, &mut ask, &mut view.record) {
            (Self::AnyoneReleases, Ask::Release(who, _), Some((_, holder, ..)))
                if issued && who != holder =>
            {
                return Decision::Write(Write::DropRecord);
            }
            (Self::IssuedExpires, Ask::Acquire(_), _)
                if issued && view.claim.is_some_and(|(.., expired)| expired) =>
            {
                return Decision::Write(Write::DropRecord);
            }
            (Self::AbsenceAfterARestoreCounts, _, Some((.., restores))) => {
                *restores = view.restores
            }
            (Self::MarkNamesNoGrant, Ask::Mark(token), Some((_, _, current, _))) => {
                *token = *current
            }
            (Self::RemediationDoesNotRevoke, Ask::Revoke(_), _) => return Decision::Done,
            _ => {}
        }
        let naming = self.naming();
        naming.world(view, machines).decide(&naming.request(ask), Timestamp::UNIX_EPOCH)
    }
}

impl System {
    /// The Cluster and the ConfigMap are read in either order.
    pub fn read(&mut self, replica: usize, object: usize) {
        let call = self.calls[replica].get_or_insert_default();
        call.fresh[object] = Some(true);
        call.view.take_from(self.stored, object);
    }

    /// The request plays no part before this, so choosing it only now loses no behaviour.
    pub fn read_machines(&mut self, broken: Broken, replica: usize, ask: Ask, stale_list: bool) {
        let Some(call) = &mut self.calls[replica] else { return };
        let request = broken.naming().request(ask);
        let listed = call.view.record.is_none() && (request.needs_fresh_list() || !stale_list);
        let holder = call.view.holder().map(|((slot, _), _)| NAMES[usize::from(slot)]);
        let named = [holder, request.machine().map(|machine| machine.name.as_str())];
        let machines = std::array::from_fn(|slot| {
            let host @ Host { life, has_data, .. } = self.hosts[slot];
            let deleting = life == Life::Deleting;
            (host.exists() && (listed || named.contains(&Some(NAMES[slot])))).then_some(Seen {
                restores: self.stored.restores,
                deleting,
                has_data,
            })
        });
        call.asked = Some((ask, machines));
        self.answer(broken, replica);
    }

    /// Ends the call, unless it has a write to make. A caller is free to ignore any answer.
    fn answer(&mut self, broken: Broken, replica: usize) {
        let Some(Call { view, asked: Some((ask, machines)), .. }) = self.calls[replica] else {
            return;
        };
        match (broken.decide(view, ask, machines), ask, &mut self.remediation) {
            (Decision::Write(_), ..) => return,
            (Decision::Done, Ask::Commit((slot, _), _), _) => {
                self.hosts[usize::from(slot)].committed = true
            }
            (Decision::Done, Ask::Revoke((slot, _)), Some(remediation)) => {
                remediation.cleared |= remediation.slot == slot
            }
            _ => {}
        }
        self.calls[replica] = None;
    }

    /// A call that must read again ends here, as that is no different from a new one.
    pub fn write(&mut self, broken: Broken, replica: usize) {
        let Some(mut call) = self.calls[replica].take() else { return };
        let (ask, machines) = call.asked.expect("it has read the Machines");
        let Decision::Write(write) = broken.decide(call.view, ask, machines) else { return };
        let object = match write {
            Write::Claim(_) | Write::DropClaim => CONFIG_MAP,
            Write::Record(_) | Write::DropRecord => CLUSTER,
        };
        // Creating an object succeeds whenever there is none, even if there was one meanwhile.
        let creates = object == CONFIG_MAP && call.view.claim.or(self.stored.claim).is_none();
        if call.fresh[object] == Some(false) && !creates && broken != Broken::NoCompareAndSwap {
            return;
        }
        match &write {
            Write::Claim(grant) => {
                self.grants += 1;
                self.stored.claim = Some((who(&grant.holder), self.grants, false));
            }
            Write::DropClaim => self.stored.claim = None,
            Write::Record(record) => {
                let (holder, restores) = (who(&record.grant.holder), digit(&record.cluster_uid, 0));
                self.stored.record =
                    Some((record.state, holder, record.grant.token as u8, restores));
            }
            Write::DropRecord => self.stored.record = None,
        }
        self.outdate(object);
        if write != Write::DropRecord {
            call.fresh[object] = Some(true);
            call.view.take_from(self.stored, object);
            self.calls[replica] = Some(call);
            self.answer(broken, replica);
        }
    }

    pub fn outdate(&mut self, object: usize) {
        for call in self.calls.iter_mut().flatten() {
            call.fresh[object] = call.fresh[object].map(|_| false);
        }
    }

    /// One whole call on a replica that is free, with nothing in between.
    pub fn serve(&mut self, broken: Broken, ask: Ask) {
        let replica = self.calls.iter().position(Option::is_none).expect("one is free");
        self.read(replica, CLUSTER);
        self.read(replica, CONFIG_MAP);
        self.read_machines(broken, replica, ask, false);
        while self.calls[replica].is_some() {
            self.write(broken, replica);
        }
    }
}

impl Stored {
    fn take_from(&mut self, current: Self, object: usize) {
        match object {
            CLUSTER => *self = Self { claim: self.claim, ..current },
            _ => self.claim = current.claim,
        }
    }
}
