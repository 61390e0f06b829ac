//! The definitions, store and broker that commands, queries and the scheduler operate on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use shared::broker::{self, Broker};
use shared::error::ValidationError;
use tokio::sync::{Mutex, Notify};

use crate::config::Definitions;
use crate::error::Result;
use crate::lineage::LineageCache;
use crate::store::Store;

/// The actor of a process whose user has no name, as in a container with an arbitrary user id.
const UNNAMED_ACTOR: &str = "command line";

/// A project's resources, and the actor named in audit entries. Clones share the resources.
#[derive(Clone)]
pub struct Context {
    resources: Arc<Resources>,
    actor: Arc<str>,
}

struct Resources {
    definitions: RwLock<Arc<Definitions>>,
    /// True if `definitions` have their tasks' history, and the store has their renames.
    has_task_history: AtomicBool,
    /// Held from reading `definitions` until they are replaced by a copy with history.
    task_history_lock: Mutex<()>,
    lineage_cache: LineageCache,
    store: Store,
    /// The error is deferred to the first use, so that reading history does not require the broker's secret.
    broker: Result<Arc<dyn Broker>, ValidationError>,
    outbox_signal: Notify,
}

impl Context {
    /// Validates the store's URL. The store and the broker connect on first use. The actor is the operating-system
    /// user.
    pub fn open(definitions: impl Into<Arc<Definitions>>) -> Result<Self> {
        let definitions: Arc<Definitions> = definitions.into();
        let resources = Resources {
            store: Store::open(&definitions.settings)?,
            broker: broker::open(&definitions.settings),
            definitions: RwLock::new(definitions),
            has_task_history: AtomicBool::new(false),
            task_history_lock: Mutex::default(),
            lineage_cache: LineageCache::default(),
            outbox_signal: Notify::new(),
        };
        let actor = whoami::username().map_or_else(|_| UNNAMED_ACTOR.into(), |user| format!("{user} (command line)"));
        Ok(Self { resources: Arc::new(resources), actor: actor.into() })
    }

    /// Returns a clone whose audit entries name `actor`.
    pub fn with_actor(&self, actor: &str) -> Self {
        Self { resources: self.resources.clone(), actor: actor.replace(char::is_control, " ").into() }
    }

    /// Returns a snapshot of the definitions. A running scheduler replaces them when their files change.
    pub fn definitions(&self) -> Arc<Definitions> {
        self.resources.definitions.read().clone()
    }

    /// The next write transaction adds the tasks' history to `definitions`.
    pub fn set_definitions(&self, definitions: impl Into<Arc<Definitions>>) {
        self.resources.has_task_history.store(false, Ordering::SeqCst);
        *self.resources.definitions.write() = definitions.into();
    }

    pub(crate) fn has_task_history(&self) -> bool {
        self.resources.has_task_history.load(Ordering::SeqCst)
    }

    pub(crate) fn mark_task_history_loaded(&self) {
        self.resources.has_task_history.store(true, Ordering::SeqCst);
    }

    pub(crate) fn task_history_lock(&self) -> &Mutex<()> {
        &self.resources.task_history_lock
    }

    /// Fails with a validation error if the `broker` setting is invalid or its secret cannot be resolved.
    pub fn broker(&self) -> Result<&Arc<dyn Broker>> {
        self.resources.broker.as_ref().map_err(|error| error.clone().into())
    }

    /// Returns false only for an embedded store whose file has not been created yet.
    pub fn has_store(&self) -> bool {
        self.store().exists()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.resources.store
    }

    pub(crate) fn actor(&self) -> &str {
        &self.actor
    }

    pub(crate) fn lineage_cache(&self) -> &LineageCache {
        &self.resources.lineage_cache
    }

    /// Notified when this process commits unclaimed outbox entries, so that the relay need not wait for its next poll.
    pub(crate) fn outbox_signal(&self) -> &Notify {
        &self.resources.outbox_signal
    }
}
