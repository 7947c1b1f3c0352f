//! Checks that the servers keep serving one model. A study that mixed two models would mislead.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::StudyError;
use crate::run::plan::Plan;
use crate::run::{ListedModels, Served};

#[derive(Default)]
pub struct ModelWatch {
    /// The model of every point, once it is known.
    pub model_id: Option<String>,
    /// Absent if the servers list no models.
    listing: Option<Listing>,
}

/// What the servers listed when the study began, and how to ask them again.
struct Listing {
    plan: Plan,
    name: Option<String>,
    listed: ListedModels,
}

impl ModelWatch {
    /// Asks the servers of `sample` which models they list.
    pub fn begin(
        sample: &Plan,
        served: Option<&Served>,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, StudyError> {
        let (mut plan, name) = (sample.clone(), served.map(|served| served.name.clone()));
        let listed = ListedModels::ask(&plan, name.as_deref(), interrupt)?;
        // Only this first call waits for a server to come up.
        plan.load.ready_timeout = None;
        Ok(Self {
            model_id: served.map(|served| served.model_id.clone()),
            listing: listed.map(|listed| Listing { plan, name, listed }),
        })
    }

    /// A hash of what the servers listed, if they list anything.
    pub fn digest(&self) -> Option<u64> {
        self.listing.as_ref().map(|listing| listing.listed.digest())
    }

    /// Fails if the model has changed. `now` is the model that the last point measured.
    pub fn check(&mut self, now: &String, interrupt: &Arc<AtomicBool>) -> Result<(), StudyError> {
        let before = self.model_id.get_or_insert_with(|| now.clone());
        if before != now {
            return Err(StudyError::OtherModel { before: before.clone(), now: now.clone() });
        }
        let Some(Listing { plan, name, listed }) = &self.listing else { return Ok(()) };
        // A server that is too busy to answer has not shown another model.
        let asked = ListedModels::ask(plan, name.as_deref(), interrupt).unwrap_or_default();
        let Some(asked) = asked else { return Ok(()) };
        // A server that answers to any name may list further models as it loads them.
        let (before, now) = (listed.names(), asked.names());
        let Some(gone) = before.iter().find(|name| !now.contains(name)) else { return Ok(()) };
        let new = now.iter().find(|name| !before.contains(name)).unwrap_or(&"none");
        let [before, now] = [gone, new].map(|name| plan.secrets.clean_message(name));
        Err(StudyError::OtherModel { before, now })
    }
}
