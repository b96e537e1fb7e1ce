//! Stands in for Cluster API's controllers: makes and replaces imaginary machines, and reports on them.
//!
//! A *group* is `cp`, `etcd`, or a pool: a MachineDeployment's name less the cluster's name before it.

mod group;
mod machines;
mod reconcile;
mod sets;
mod status;
mod store;

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

pub use self::machines::Tally;
use self::reconcile::Controller;
pub(crate) use self::sets::REVISION;
pub(crate) use self::status::finished_control_plane;
use self::store::Kind;
use crate::{Client, wait_until};

/// Which new machines never become ready, such as `Stall::cluster("a").group("md-0")` or `Stall::image("bad")`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stall {
    cluster: Option<String>,
    group: Option<String>,
    image: Option<String>,
}

impl Stall {
    pub fn everything() -> Self {
        Self::default()
    }

    /// A stall of a whole cluster also holds its deletion.
    pub fn cluster(name: &str) -> Self {
        Self { cluster: Some(name.to_owned()), ..Self::default() }
    }

    /// Machines whose template names an image that contains this text.
    pub fn image(part: &str) -> Self {
        Self { image: Some(part.to_owned()), ..Self::default() }
    }

    pub fn group(self, name: &str) -> Self {
        Self { group: Some(name.to_owned()), ..self }
    }

    fn covers(&self, cluster: &str, group: &str, image: &str) -> bool {
        self.cluster.as_deref().is_none_or(|name| name == cluster)
            && self.group.as_deref().is_none_or(|name| name == group)
            && self.image.as_deref().is_none_or(|part| image.contains(part))
    }
}

struct Shared {
    controller: Mutex<Controller>,
    work: Condvar,
}

/// Runs until dropped. Rollouts finish at once, unless they are stalled or paced.
pub struct Simulator(Arc<Shared>);

impl Simulator {
    pub fn start(api: &Client) -> Self {
        Self::watching(api, Kind::ALL.into_iter().filter(|kind| api.serves(kind.name())).collect())
    }

    /// One that does nothing, for a server that has the real controllers.
    pub fn idle(api: &Client) -> Self {
        Self::watching(api, Vec::new())
    }

    fn watching(api: &Client, kinds: Vec<Kind>) -> Self {
        let controller = Mutex::new(Controller::new(api.as_manager("manager"), kinds.clone()));
        let shared = Arc::new(Shared { controller, work: Condvar::new() });
        for kind in kinds {
            let (api, shared) = (api.clone(), Arc::downgrade(&shared));
            thread::spawn(move || {
                while shared.strong_count() > 0 {
                    let _ = follow(&api, kind, &shared);
                    thread::sleep(Duration::from_millis(200));
                }
            });
        }
        let worker = Arc::downgrade(&shared);
        thread::spawn(move || {
            while let Some(shared) = worker.upgrade() {
                let mut controller = shared.controller.lock();
                // A failed pass is tried again; `settle` reports one that keeps failing.
                if controller.reconcile_next().is_none() {
                    let wake = controller.next_timer().unwrap_or_else(|| Instant::now() + Duration::from_secs(1));
                    shared.work.wait_until(&mut controller, wake);
                }
                parking_lot::MutexGuard::unlock_fair(controller);
            }
        });
        Self(shared)
    }

    /// Replaces one machine at a time, each taking this long, so that a person can watch.
    pub fn set_pace(&self, per_machine: Duration) {
        self.change(|controller| controller.pace = Some(per_machine));
    }

    /// New groups have their machines at once, which takes half as many writes.
    pub fn skip_provisioning(&self) {
        self.change(|controller| controller.skips_provisioning = true);
    }

    pub fn stall(&self, stall: Stall) {
        self.change(|controller| controller.stalls.push((stall, 0)));
    }

    /// Lets some machines past a stall, which leaves a rollout half done.
    pub fn let_through(&self, stall: &Stall, machines: usize) {
        self.change(|controller| {
            controller.stalls.iter_mut().filter(|(held, _)| held == stall).for_each(|(_, passes)| *passes += machines);
        });
    }

    pub fn release(&self, stall: &Stall) {
        self.change(|controller| controller.stalls.retain(|(held, _)| held != stall));
    }

    pub fn release_all(&self) {
        self.change(|controller| controller.stalls.clear());
    }

    /// Returns once everything that the server holds now has been acted on.
    pub fn settle(&self) -> Result<()> {
        wait_until("the simulator settles", || self.0.controller.lock().settle().map(|()| true))
    }

    /// Grows with each write of the simulator's.
    pub fn writes(&self) -> usize {
        self.0.controller.lock().store.writes
    }

    /// What happened to the machines of the whole fleet.
    pub fn total(&self) -> Tally {
        self.0.controller.lock().ledger.values().copied().sum()
    }

    pub fn tally(&self, cluster: &str, group: &str) -> Tally {
        self.0.controller.lock().ledger.get(&(cluster.to_owned(), group.to_owned())).copied().unwrap_or_default()
    }

    /// Each group that had machines replaced, as `("cluster/group", count)`, sorted.
    pub fn replaced(&self) -> Vec<(String, usize)> {
        let controller = self.0.controller.lock();
        let rolled = controller.ledger.iter().filter(|(_, tally)| tally.replaced > 0);
        rolled.map(|((cluster, group), tally)| (format!("{cluster}/{group}"), tally.replaced)).collect()
    }

    pub fn clear_ledger(&self) {
        self.0.controller.lock().ledger.clear();
    }

    /// The clusters that are replacing machines now, sorted.
    pub fn rolling(&self) -> Vec<String> {
        self.0.controller.lock().rolling()
    }

    /// The most clusters that have been replacing machines at one moment.
    pub fn most_rolling(&self) -> Vec<String> {
        self.0.controller.lock().most_rolling.clone()
    }

    fn change(&self, edit: impl FnOnce(&mut Controller)) {
        let mut controller = self.0.controller.lock();
        edit(&mut controller);
        controller.store.touch_all();
        self.0.work.notify_one();
    }
}

impl Drop for Simulator {
    /// No write follows this, so the server can go to the next test.
    fn drop(&mut self) {
        self.change(|controller| controller.stopped = true);
    }
}

/// Lists a kind, and then passes on its events until the watch ends or the simulator is gone.
fn follow(api: &Client, kind: Kind, shared: &Weak<Shared>) -> Result<()> {
    let Some(strong) = shared.upgrade() else { return Ok(()) };
    let version = strong.controller.lock().store.list(kind)?;
    strong.work.notify_one();
    drop(strong);
    for event in api.watch_from(kind.name(), &version)?.take_while(|event| event["type"] != "ERROR") {
        let Some(shared) = shared.upgrade() else { break };
        shared.controller.lock().store.observe(kind, event);
        shared.work.notify_one();
    }
    Ok(())
}
